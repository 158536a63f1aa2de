"""One structure and its sensors through simulated time."""

import itertools
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spanwise.errors import BadInput
from spanwise.signals.types import Frame, Measurement, Reading, Record
from spanwise.signals.units import GRAVITY
from spanwise.signals.values import Label
from spanwise_sim.camera import CLEAR, DEFECTS, SOUND, Camera
from spanwise_sim.config import Earthquake, LiveStructure
from spanwise_sim.fleets import Rng, SimulatedSite, bridges, buildings, starter, tunnels
from spanwise_sim.fleets.buildings import CHANNELS, CITIES, NOISE_G, RATE_HZ, SUBSTEPS
from spanwise_sim.physics.earthquakes import Soil, ground_motion, roof_acceleration
from spanwise_sim.physics.sensors import GAUGES, Fault
from spanwise_sim.physics.structure import HEALTHY, Damage, Structure
from spanwise_sim.physics.vibration import PASSBAND
from spanwise_sim.replay import Message

Stream = Iterator[tuple[float, Message]]
"""Messages in order, each with the simulated second at which it is sent."""

_SITES: dict[str, Callable[[Rng], SimulatedSite]] = {
    "span": starter.span,
    **{kind: partial(bridges.bridge, kind) for kind in bridges.KINDS},
    "building": buildings.building,
    "tunnel": tunnels.tunnel,
}
_GAUGES = {"building": ("tilt",), "tunnel": ("convergence", "seepage")}
_BRIDGE_GAUGES = ("tilt", "strain")
_SCENES = {"concrete": (SOUND, *DEFECTS), "track": (CLEAR, "object"), "none": ()}
_GROUP_BLOCKS = 6
_FREE_DECAY_S = 45
_YIELD_DRIFT_M = 0.02


class StructureSimulation:
    """A simulated structure whose sensors send messages as time passes.

    The seed and name fix the structure. The start also seeds the noise, so that a restarted
    simulator does not send the same frames again.
    """

    def __init__(self, config: LiveStructure, seed: int, start: float) -> None:
        self._config, self._start = config, start
        identity = [seed, zlib.crc32(config.name.encode())]
        design = np.random.default_rng(identity)
        site = _SITES[config.kind](design)
        mean_c = site.climate.mean_c if config.mean_c is None else config.mean_c
        climate = replace(site.climate, mean_c=mean_c)
        self.site = replace(site, rate_hz=config.rate_hz or site.rate_hz, climate=climate)
        self._camera = Camera.at_random(design, spread=0.5)
        self._gauges = ("temperature", *_GAUGES.get(config.kind, _BRIDGE_GAUGES))
        # Each stream has its own generator, so that a fault changes nothing but its channel.
        noise = np.random.default_rng([*identity, int(start)])
        self._motion_rng, self._gauge_rng, self._camera_rng, fault_rng = noise.spawn(4)
        self._faults = [
            (period, Fault(period.kind, period.size, fault_rng)) for period in config.faults
        ]
        if (first_hz := site.structure.modes().hz[0]) > PASSBAND * self.site.rate_hz:
            raise BadInput(f"{config.name} has no mode under {first_hz:.1f} Hz: raise `rate_hz`")
        for damage in config.damage:
            self._check("zone", damage.zone, self.site.structure.zones)
            self._check("camera scene", damage.shows, _SCENES[config.camera][1:])
        for fault in config.faults:
            self._check("channel", fault.channel, self.site.channels + self._gauges)

    def streams(self) -> list[Stream]:
        scenes = _SCENES[self._config.camera]
        streams = [self._readings(), self._vibration(), *([self._frames()] if scenes else [])]
        return [*streams, self._strong_motion()] if self._config.earthquakes else streams

    def _strong_motion(self) -> Stream:
        config, structure = self._config, self.site.structure
        blocks = strong_motion_blocks(config, structure, self._damage, self._motion_rng.spawn(1)[0])
        for record in blocks:
            timed = replace(record, start=self._start + record.start)
            yield record.end, Measurement(config.name, "seismic", timed)

    def _vibration(self) -> Stream:
        config, site = self._config, self.site
        length = round(config.block_s * site.rate_hz)
        vibration = site.vibration(self._motion_rng)
        vibration.settle(self._temperature_c(0), self._damage(0))
        for number in itertools.count():
            times_s = (number * length + np.arange(length)) / site.rate_hz
            first_s, sent_s = float(times_s[0]), (number + 1) * length / site.rate_hz
            damage = self._damage(first_s)
            samples = vibration.block(length, self._temperature_c(first_s), damage)
            for channel, values in zip(site.channels, samples, strict=True):
                self._apply_faults(channel, values, times_s, values.std())
            record = site.as_record(self._start + first_s, samples)
            yield sent_s, Measurement(config.name, "accel", record)
            if config.vibration_task:
                fields = {
                    "task": config.vibration_task,
                    "label": max(damage, key=damage.__getitem__, default=HEALTHY),
                    "group": f"{self._start:.0f}-{number // _GROUP_BLOCKS}",
                    "from": record.start,
                    "to": self._start + sent_s,
                }
                yield sent_s, (config.name, Label.model_validate(fields))

    def _readings(self) -> Stream:
        for elapsed_s in itertools.count(0.0, self._config.reading_every_s):
            temperature_c = self._temperature_c(elapsed_s)
            loss = max(self._damage(elapsed_s).values(), default=0)
            for sensor in self._gauges:
                gauge = GAUGES[sensor]
                values = np.array([gauge.read(temperature_c, loss, self._gauge_rng)])
                self._apply_faults(sensor, values, np.array([elapsed_s]), gauge.noise)
                if not np.isnan(values[0]):
                    reading = Reading(self._start + elapsed_s, round(values[0], 4), gauge.unit)
                    yield elapsed_s, Measurement(self._config.name, sensor, reading)

    def _frames(self) -> Stream:
        config = self._config
        for elapsed_s in itertools.count(0.0, config.image_every_s):
            shown = (d.shows for d in config.damage if d.shows and d.holds(elapsed_s))
            scene = next(shown, _SCENES[config.camera][0])
            jpeg = self._camera.frame(self._camera_rng, scene, pixels=config.image_pixels)
            frame = Frame(self._start + elapsed_s, jpeg)
            yield elapsed_s, Measurement(config.name, "camera", frame)
            if config.image_task:
                fields = {"task": config.image_task, "label": scene, "frame": frame.sha256}
                yield elapsed_s, (config.name, Label.model_validate(fields))

    def _temperature_c(self, elapsed_s: float) -> float:
        return float(self.site.climate.temperature_c(self._start + elapsed_s))

    def _damage(self, elapsed_s: float) -> dict[str, float]:
        """Return each zone's loss of stiffness. Where periods overlap, the worst holds."""
        periods = sorted(self._config.damage, key=lambda period: period.loss)
        return {
            period.zone: period.loss
            for period in periods
            if period.zone and period.holds(elapsed_s)
        }

    def _apply_faults(
        self, channel: str, values: np.ndarray, times_s: np.ndarray, scale: float
    ) -> None:
        for period, fault in self._faults:
            since_s = period.since_s(times_s)
            if period.channel == channel and (failed := ~np.isnan(since_s)).any():
                values[failed] = fault.apply(values[failed], since_s[failed], scale)

    def _check(self, what: str, value: str | None, known: Collection[str]) -> None:
        if value is not None and value not in known:
            choices = ", ".join(known) or "none"
            raise BadInput(f"{self._config.name} has no {what} {value!r}: it has {choices}")


def strong_motion_blocks(
    config: LiveStructure, frame: Structure, damage_at: Callable[[float], Damage], rng: Rng
) -> Iterator[Record]:
    """Yield blocks of ground and roof motion.

    Times are seconds from the start. Earthquakes that overlap are added.
    """
    length = round(config.block_s * RATE_HZ)
    waiting = sorted(config.earthquakes, key=lambda quake: -quake.at_s)
    ahead = np.zeros((len(CHANNELS), 0))
    for first in itertools.count(0, length):
        while waiting and (at := round(waiting[-1].at_s * RATE_HZ) - first) < length:
            quake = waiting.pop()
            event = _event(quake, CITIES[config.soil], frame, damage_at(quake.at_s), rng)
            ahead = _pad_to(ahead, at + event.shape[1])
            ahead[:, at : at + event.shape[1]] += event
        now, ahead = np.split(_pad_to(ahead, length), [length], axis=1)
        samples = (now + rng.normal(0, NOISE_G, now.shape)).round(6)
        yield Record(first / RATE_HZ, RATE_HZ, CHANNELS, ("g", "g"), samples)


def _event(quake: Earthquake, soil: Soil, frame: Structure, damage: Damage, rng: Rng) -> np.ndarray:
    """Return ground and roof acceleration, in g.

    The storeys are alike, so all of them lose what the worst zone has.
    """
    left = 1 - max(damage.values(), default=0)
    weakened = replace(frame, zones={name: left * zone for name, zone in frame.zones.items()})
    step_hz = RATE_HZ * SUBSTEPS
    samples = round(quake.strong_s + _FREE_DECAY_S) * step_hz
    ground_g = ground_motion(soil, quake.peak_g, quake.strong_s, samples, step_hz, rng)
    [roof_ms2] = roof_acceleration(weakened, _YIELD_DRIFT_M, ground_g[None] * GRAVITY, step_hz)
    return np.stack([ground_g, roof_ms2 / GRAVITY])[:, ::SUBSTEPS]


def _pad_to(samples: np.ndarray, length: int) -> np.ndarray:
    return np.pad(samples, [(0, 0), (0, max(0, length - samples.shape[1]))])
