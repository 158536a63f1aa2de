"""Runs a compose file as local processes, with its own commands, environment and files.

Each service gets a folder for a root, holding a copy of what it mounts and nothing else. In its
commands and config files, paths are moved under that root, hosts to loopback, and ports to free
ones. Images' programs are the local ones, and Grafana is left out.
"""

import graphlib
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import yaml

from support.servers import eventually, free_port, listening, program

REPOSITORY = Path(__file__).parents[2]
_CONFIGS = {".toml", ".conf", ".yml", ".url"}
_PORT = r"(?<![\w.-])(?:8[0-28]\d\d|5432|6379|9090)(?![\w.-])"
_ROOT = r"(?<![\w/.:-])/(?=[a-z])(?!dev/null)"
_AS_ROOT = os.geteuid() == 0


def image_of(target):
    """The ENV, WORKDIR, ENTRYPOINT and CMD that a target of the Dockerfile ends up with."""
    stages = {}
    for line in (REPOSITORY / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            base, _, name = rest.split()
            stage = stages[name] = dict(stages.get(base, {"ENV": {}}))
        elif word == "ENV":
            stage[word] = stage[word] | dict(pair.split("=") for pair in rest.split())
        elif word in ("WORKDIR", "ENTRYPOINT", "CMD", "USER"):
            stage[word] = yaml.safe_load(rest) if rest.startswith("[") else rest
    return stages[target]


def services_of(project):
    return yaml.safe_load((project / "docker-compose.yml").read_text())["services"]


def mounts(service):
    return [mount.split(":")[:2] for mount in service.get("volumes", ())]


class Compose(ExitStack):
    def __init__(self, project=REPOSITORY):
        super().__init__()
        self.project, self.services = project, {}
        # Not pytest's folder, which the servers' own users could not enter.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="compose-")))
        self.folder.chmod(0o755)
        self.ports = defaultdict(free_port)
        self.processes = {}
        self._healthy = set()
        self.callback(self._stop_all)

    def up(self):
        """Like Compose: run `setup` again, and replace only what is defined differently now."""
        before, self.services = self.services, services_of(self.project)
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in set(self.processes) - set(self.services):
            self.stop(name)
        for name in graphlib.TopologicalSorter(needs).static_order():
            service = self.services[name]
            if name in self.processes:
                if service == before[name] and self.processes[name].poll() is None:
                    continue
                self.stop(name)
            for other, need in needs[name].items():
                if need["condition"] == "service_healthy":
                    self.wait_healthy(other)
                else:
                    assert self.processes[other].wait() == 0, self.log(other)
            if name != "grafana" and "profiles" not in service:
                self._mount(name)
                self.start(name)

    def run(self, name, *arguments, stdin=b""):
        """`docker compose run --rm -T --no-deps`."""
        self._mount(name)
        call = self._call(name, [*self._image(name)["ENTRYPOINT"], *arguments])
        return subprocess.run(**call, input=stdin, capture_output=True)

    def start(self, name):
        service = self.services[name]
        command = service.get("command", self._image(name).get("CMD"))
        command = shlex.split(command) if isinstance(command, str) else command
        if name == "postgres":
            self._make_database()
            command = [*command, "-k", ""]
        entrypoint = self._image(name).get("ENTRYPOINT", [name] if name == "prometheus" else [])
        self._healthy.discard(name)
        with (self.folder / f"{name}.log").open("ab") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            self.processes[name] = subprocess.Popen(
                **self._call(name, [*entrypoint, *command]), **options
            )

    def exec(self, name, *command):
        return subprocess.run(**self._call(name, command), capture_output=True, text=True)

    def wait_healthy(self, name):
        test = self.services[name]["healthcheck"]["test"]
        command = ["sh", "-c", test.replace("$$", "$")] if isinstance(test, str) else test[1:]
        for port in self.services[name].get("ports", ()):  # cheaper to poll than the check is
            self.wait(lambda port=port: listening(self.ports[int(port.split(":")[-1])]))
        if name not in self._healthy:
            self.wait(lambda: self.exec(name, *command).returncode == 0)
            self._healthy.add(name)

    def wait(self, check):
        def checked():
            for name, process in self.processes.items():
                assert not process.poll(), f"{name} ended: {self.log(name)[-2000:]}"
            return check() or time.sleep(0.3)

        return eventually(checked, 240)

    def stop(self, name, number=signal.SIGTERM):
        process = self.processes.pop(name)
        process.send_signal(number)
        return process.wait(60)

    def path(self, name, inside):
        return self.folder / name / inside.lstrip("/")

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _stop_all(self):
        for process in self.processes.values():
            if process.poll() is None:
                process.terminate()
        for process in self.processes.values():
            process.wait(60)

    def _image(self, name):
        build = self.services[name].get("build")
        return image_of(build["target"]) if build else {}

    def _call(self, name, command):
        image = self._image(name)
        stated = image.get("ENV", {}) | self.services[name].get("environment", {})
        environment = {key: self._local(name, value) for key, value in stated.items()}
        if name == "postgres":
            environment["PGDATA"] = str(self.path(name, "/var/lib/postgresql/data"))
        first, *rest = (self._local(name, word) for word in command)
        own = {"spanwise": [sys.executable, "-m", "spanwise_cli"], "python3": [sys.executable]}
        start = own.get(first) or [program(first)]
        cwd = self.path(name, image.get("WORKDIR", "/"))
        cwd.mkdir(parents=True, exist_ok=True)
        environment["PATH"] = os.environ["PATH"]
        return {"args": start + rest, "env": environment, "cwd": cwd, "user": self._user(name)}

    def _user(self, name):
        """Postgres does not run as root."""
        return (
            pwd.getpwnam("nobody").pw_uid if _AS_ROOT and "image" in self.services[name] else None
        )

    def _local(self, name, text):
        text = re.sub(_ROOT, f"{self.folder / name}/", text)
        hosts = "|".join(self.services)
        text = re.sub(rf'(?<![\w-])({hosts})(?=:\d{{4}})|(?<=host = ")({hosts})', "localhost", text)
        text = re.sub(_PORT, lambda found: str(self.ports[int(found[0])]), text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def _mount(self, name):
        setup = mounts(self.services["setup"])
        written = {volume: self.path("setup", target) for volume, target in setup}
        for source, target in mounts(self.services[name]):
            place = self.path(name, target)
            place.parent.mkdir(parents=True, exist_ok=True)
            origin = self.project / source if "/" in source else written.get(source)
            if origin is None or origin == place:
                place.mkdir(0o700, exist_ok=True)
            elif origin.is_dir():
                shutil.copytree(origin, place, dirs_exist_ok=True)
            else:
                shutil.copy(origin, place)
            for path in (place, *place.rglob("*")):
                if path.suffix in _CONFIGS and name != "setup":
                    path.write_text(self._local(name, path.read_text()))
                if self._user(name):
                    os.chown(path, self._user(name), -1)

    def _make_database(self):
        """What the image's entry point does at the first start."""
        if any(self.path("postgres", "/var/lib/postgresql/data").iterdir()):
            return
        stated = self.services["postgres"]["environment"]
        login = ["-U", stated["POSTGRES_USER"], "--pwfile", stated["POSTGRES_PASSWORD_FILE"]]
        for command, statement in (
            (["initdb", *login, "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"], ""),
            (["postgres", "--single", "postgres"], f"CREATE DATABASE {stated['POSTGRES_DB']}"),
        ):
            call = self._call("postgres", command)
            done = subprocess.run(**call, input=statement, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
