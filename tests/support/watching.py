"""Simulated vibration with known modes, and a monitor that a test steps by hand."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
from scipy import signal

from spanwise.monitoring.findings import Finding
from spanwise.monitoring.settings import MonitorSettings
from spanwise.signals.types import Record
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.monitoring.service import MonitoringService
from spanwise_edge.schema import open_database
from support.sensors import T0

RATE_HZ = 50.0
SECRET = "a secret of some length"


def ambient(rng, modes_hz=(3.1, 8.4), channels=3, seconds=60, damping=0.012):
    """Each mode is white noise through one pair of poles, with a sine for its shape."""
    count = round(seconds * RATE_HZ)
    samples = 0.05 * rng.standard_normal((channels, count))
    places = np.arange(1, channels + 1) / (channels + 1.3)
    for number, hz in enumerate(modes_hz, 1):
        turn = 2 * np.pi * hz / RATE_HZ
        radius = np.exp(-damping * turn)
        poles = [1, -2 * radius * np.cos(turn), radius**2]
        motion = signal.lfilter([1, 0, -1], poles, rng.standard_normal(count + 1000))[1000:]
        samples += np.outer(np.sin(number * np.pi * places), motion / motion.std())
    return samples


def cable_stayed(rng, seconds, slack=None):
    """Two deck channels, then four stays that feel the deck. Stay `slack` is 10% lower.

    The first two stays are twins, with equal frequencies.
    """
    deck = ambient(rng, (0.9, 2.3), 2, seconds)
    stays = []
    for number, hz in enumerate((1.6, 1.6, 2.9, 3.7)):
        hz *= 0.9 if number == slack else 1
        own = ambient(rng, (hz, 2 * hz, 3 * hz), 4, seconds, damping=0.005)[0]
        stays.append(own + 0.3 * deck[number % 2])
    return np.vstack([deck, stays])


def record(at_s, samples, unit="m/s2"):
    names = tuple(f"a{i + 1}" for i in range(len(samples)))
    return Record(T0 + at_s, RATE_HZ, names, (unit,) * len(names), samples)


def found(changes, kind=None):
    return [c for c in changes if isinstance(c, Finding) and kind in (None, c.kind)]


class Rig:
    """A gateway's archive, incidents and monitor, under a clock that follows the data."""

    def __init__(self, hooks=(), tasks=tuple, **settings):
        self.now = T0
        self.allows_errors = False
        self.archive = Archive(open_database(None), lambda: self.now)
        self._told = IncidentSettings(webhooks=hooks)
        self._tasks = tasks
        self._settings = MonitorSettings(**settings)
        self.restart()

    def restart(self):
        """As after kill -9: only the database is left."""
        self.incidents = Incidents(
            "gateway", self._told, self.archive, tasks=self._tasks, grades=self._settings.grades
        )
        self.monitor = MonitoringService(self._settings, self.archive, self.incidents)

    def send(self, *items):
        self.now = max(getattr(i.value, "end", None) or i.value.t for i in items)
        self.monitor.listen(self.archive.add(items))
        self.wait(0)

    def arrive(self, at_s, *items):
        """Take in items at a time by the gateway's clock, whatever their own clocks say."""
        self.now = T0 + at_s
        self.monitor.listen(self.archive.add(items))
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        while self.monitor.step() == 0:
            pass
        assert self.allows_errors or self.monitor.errors == 0

    def deliver(self):
        for notifier in self.incidents.notifiers.values():
            while notifier.step() == 0:
                pass

    def status(self):
        return self.monitor.status("bridge")


@contextmanager
def receiver():
    """A webhook's far end on loopback. It answers with `.status`, and keeps what it accepts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if server.status == 200:
                server.requests.append((self.headers, body))
                server.events.append(json.loads(body))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.requests, server.events = 200, [], []
        server.hook = {"url": f"http://127.0.0.1:{server.server_port}/hook", "secret": SECRET}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
