"""The charts of a structure: a live signal with its spectrum, and tracked frequencies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spanwise.durations import DAY_S
from spanwise.monitoring.channels import MODES
from spanwise.node.pages import charts
from spanwise.node.pages.charts import Chart, Series
from spanwise.node.pages.formatting import local, when
from spanwise.node.pages.language import _
from spanwise.signals import display, spectra, units
from spanwise_edge.archive import Sensor
from spanwise_edge.monitoring.routes import tracked
from spanwise_edge.monitoring.service import MonitoringService

_WINDOW_S = 60.0
_MOST_SAMPLES = 1 << 17
_SHORTEST_SEGMENT, _LONGEST_SEGMENT = 32, 8192
_SEGMENTS = 4
"""End to end. With their overlap, there are at least seven to average."""
_DECADES = 9

_TRACKED_DAYS = 366
_MOST_POINTS = 1500


@dataclass(frozen=True)
class LiveSignal:
    structure: str
    channel: str
    heard: float
    trace: Chart | None
    spectrum: Chart | None


def _channels(sensors: list[Sensor]) -> dict[str, Sensor]:
    """Return the sensor that last sent each vibration channel, by `sensor/channel`."""
    vibrating = sorted((s for s in sensors if s.kind == "vibration"), key=lambda s: s.heard)
    found = {f"{s.sensor}/{channel}": s for s in vibrating for channel in s.channels}
    return dict(sorted(found.items()))


def live(monitor: MonitoringService, structure: str, channel: str | None) -> LiveSignal | None:
    """Return the last minute of a channel, or of the first that vibrates if that one does not."""
    if not (sensors := _channels(monitor.archive.sensors(structure))):
        return None
    channel = channel if channel in sensors else min(sensors)
    sensor = sensors[channel]
    # What arrived last, since one message from a clock far ahead stays the newest for ever.
    end = min(sensor.last, monitor.reached(sensor.structure).get(sensor.sensor, sensor.last))
    window_s = min(_WINDOW_S, _MOST_SAMPLES / (sensor.rate_hz or 1))
    record = monitor.archive.record(sensor.structure, end - window_s, end, [sensor.sensor])
    if record is None or channel not in record.channels:
        return LiveSignal(structure, channel, sensor.heard, None, None)
    row = record.channels.index(channel)
    unit = monitor.archive.sent_unit(structure, channel) or record.units[row]
    samples = units.from_si(record.samples[row], unit)
    unit = display.symbol(unit) or unit
    t = record.start + np.arange(len(samples)) / record.rate_hz
    trace = charts.plot(
        _("Signal, {unit}", unit=unit), when(end, "%Z"), [Series("", t, samples)], charts.times
    )
    hz, power = density(samples, record.rate_hz)
    floor = power.max(initial=0) / 10**_DECADES or np.nan  # a dead channel has no spectrum
    levels = Series("", hz[1:], np.log10(np.maximum(power[1:], floor)))
    spectrum = charts.plot(
        _("Spectrum, ({unit})²/Hz", unit=unit), "Hz", [levels], y_scale=charts.decades
    )
    return LiveSignal(structure, channel, sensor.heard, trace, spectrum)


def density(samples: np.ndarray, rate_hz: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Welch's estimate from the segments with no gap, or empty arrays if none."""
    present = int(np.isfinite(samples).sum())
    length = min(_LONGEST_SEGMENT, 1 << (present // _SEGMENTS).bit_length() >> 1)
    while length >= _SHORTEST_SEGMENT:
        hz, power = spectra.welch(samples, rate_hz, length)
        if len(hz):
            return hz, power
        length //= 2
    return np.empty(0), np.empty(0)


def frequency_plots(
    monitor: MonitoringService, structure: str
) -> list[tuple[Chart | None, Chart | None]]:
    """Return two charts for each mode, over the year that ends with the newest data."""
    end = monitor.summary(structure)["t"]
    if end is None:
        return []
    found = tracked(monitor, structure, MODES, end - _TRACKED_DAYS * DAY_S, np.inf, _MOST_POINTS)
    return [(_against_temperature(each, end), _against_time(each)) for each in found]


def _against_temperature(mode: dict[str, Any], end: float) -> Chart | None:
    celsius, hz = np.array([mode["temperature_c"], mode["value"]], float)
    newest = np.array(mode["t"]) > end - DAY_S
    series = [
        Series(_("earlier"), celsius[~newest], hz[~newest], "dots"),
        Series(_("last 24 h"), celsius[newest], hz[newest], "dots", "c4"),
    ]
    if (band := mode["envelope"]) and np.isfinite(celsius).any():
        at = np.linspace(np.nanmin(celsius) - 0.5, np.nanmax(celsius) + 0.5, 60)
        low, high, expected = (
            np.interp(at, band["temperature_c"], band[edge]) for edge in ("low", "high", "expected")
        )
        outline = np.r_[at, at[::-1]], np.r_[low, high[::-1]]
        series.insert(
            0, Series(_("range of the expected"), *outline, "area", "band", sets_range=False)
        )
        series.append(Series(_("expected"), at, expected, "line", "c5"))
    return charts.plot(_title(mode), _("temperature, °C"), series)


def _against_time(mode: dict[str, Any]) -> Chart | None:
    series = [Series("", mode["t"], mode["value"], "dots")]
    return charts.plot(_title(mode), when(mode["t"][-1], "%Z"), series, charts.times)


def _title(mode: dict[str, Any]) -> str:
    return f"{local(mode['name'])}, {mode['unit']}"
