"""Real Mosquitto, Postgres and Redis servers on loopback, started by the tests."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pytest

from spanwise_cli.deploy.stack import free_ports


def absent(reason):
    """Skip on a developer's machine. CI installs everything, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    debian = ["/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))]
    path = os.pathsep.join([*debian, os.environ["PATH"]])
    return shutil.which(name, path=path) or absent(f"{name} is not installed")


def free_port():
    return free_ports(1)[0]


def eventually(check, timeout_s=60):
    """Wait until `check()` is true, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {check}"
        time.sleep(0.05)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """Runs while entered. It keeps its port and folder across `stop` and `start`."""

    user = None

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="spanwise-test-"))
        self.process = None

    def command(self):
        raise NotImplementedError

    def ready(self):
        return listening(self.port)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=log, stderr=log, user=self.user, cwd=self.folder
            )
        eventually(lambda: self.process.poll() is not None or self.ready())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Mosquitto(Server):
    """With no persistence, so a restart forgets every session."""

    def command(self):
        config = self.folder / "mosquitto.conf"
        config.write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n"
        )
        return [program("mosquitto"), "-c", config]


class Embedded(Server):
    """`spanwise broker`."""

    def command(self):
        return [sys.executable, "-m", "spanwise_cli", "broker", "--port", str(self.port)]


class Redis(Server):
    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"


class Postgres(Server):
    def __init__(self):
        initdb = program("initdb")
        super().__init__()
        if os.geteuid() == 0:  # Postgres refuses to run as root
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        subprocess.run(
            [initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"],
            check=True,
            capture_output=True,
            user=self.user,
            cwd=self.folder,
        )

    def command(self):
        return [
            program("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
        ]

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def ready(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        self.process.send_signal(2)  # a fast shutdown does not wait for clients
        self.process.wait()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
