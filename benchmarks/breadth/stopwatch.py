"""CPU time of this process, with the services inside it, and of the commands that it runs."""

import resource
import statistics
import subprocess
import sys
import time

SCALES = (1, 10)
QUICK_MS = 15
"""Routes that stay under this share one row."""


def spanwise(*arguments):
    command = [sys.executable, "-m", "spanwise_cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"spanwise {arguments[0]} failed: {done.stderr}")


def cpu_ms():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1e3 * (time.process_time() + children.ru_utime + children.ru_stime)


def settle():
    """Wait until the services have finished the work that follows their answers."""
    before = -float("inf")
    while (now := cpu_ms()) - before > 5:
        before = now
        time.sleep(0.3)


def start_and_stop(stack, node):
    stack.start(node)
    stack.stop(node)


class Stopwatch:
    def __init__(self):
        self.ms = {}

    def time(self, interface, job, work, repeats=1):
        """Record the median CPU time of `repeats` runs, or of as many as begin within a second."""
        times = []
        while len(times) < repeats and sum(times) < 1000:
            began = cpu_ms()
            work()
            times.append(cpu_ms() - began)
        self.ms[interface, job] = statistics.median(times)
        print(f"{self.ms[interface, job]:9.1f} ms  {interface}: {job}", file=sys.stderr)

    def command(self, job, *arguments):
        self.time("CLI", job, lambda: spanwise(*arguments))

    def routes(self, service, http, pages, but=(), **names):
        """Time `pages`, and every GET route of the API whose parameters are among `names`."""
        known = {f"{{{name}}}" for name in names}
        paths = [
            path
            for path, methods in http.get("/openapi.json").json()["paths"].items()
            if "get" in methods
            and path not in but
            and {p for p in path.split("/") if p.startswith("{")} <= known
        ]
        for path in (*paths, *pages):
            url = path.format(**names)
            if http.get(url).is_success:
                self.time(f"REST, {service}", f"`GET {path}`", lambda url=url: http.get(url), 3)
            elif path in pages:
                sys.exit(f"{url} failed")


def table(usual, large):
    rows, quick = [], {}
    for (interface, job), ms in usual.ms.items():
        pair = ms, large.ms[interface, job]
        if job.startswith("`GET") and max(pair) < QUICK_MS:
            quick.setdefault(interface, []).append(pair)
        else:
            rows.append((interface, job, *pair))
    for interface, pairs in quick.items():
        most = map(max, zip(*pairs, strict=True))
        rows.append((interface, f"The slowest of {len(pairs)} other GET routes and pages", *most))
    rows.sort(key=lambda row: row[0])
    lines = [f"| {by} | {job} | {a:,.0f} | {b:,.0f} | {b / a:.1f} |" for by, job, a, b in rows]
    header = "| Through | Job, at the usual size | Usual, ms | Tenfold, ms | Ratio |"
    return "\n".join([header, "|---|---|--:|--:|--:|", *lines])
