import json

import numpy as np
import pytest
from PIL import Image
from scipy import signal
from typer.testing import CliRunner

from spanwise.signals.files import source
from spanwise_cli.commands.inspect import app


def inspect(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_the_timber_buildings_modes_are_the_authors(data):
    found = inspect(data / "records/timber-building-100hz.csv", "--rate", 100)
    assert [hz for hz in found["modes_hz"] if hz < 3] == pytest.approx(
        [1.882, 2.421, 2.689], rel=0.01
    )
    modes = [peak for peak in found["peaks"] if not peak["tone"]]
    # pyOMA2 1.4.3 gives these dampings, and a mode at 5.898 Hz. Above 10 Hz are only machines.
    assert [mode["damping"] for mode in modes[:3]] == pytest.approx(
        [0.0156, 0.0151, 0.0150], abs=0.002
    )
    assert any(abs(mode["hz"] - 5.898) < 2 * mode["hz_std"] < 0.05 for mode in modes)
    assert all(mode["hz"] < 10 and 0 < mode["damping_std"] < 0.01 for mode in modes)


def test_a_slow_series_has_missing_values_and_no_modes(data):
    path = data / "records/tower-hourly.csv"
    found, expected = inspect(path), np.genfromtxt(path, delimiter=",", skip_header=1)[:, 1:]
    assert [c["missing"] for c in found["channels"]] == np.isnan(expected).sum(axis=0).tolist()
    assert [c["mean"] for c in found["channels"]] == pytest.approx(np.nanmean(expected, axis=0))
    assert found["modes_hz"] == []


@pytest.mark.parametrize("damped", [True, False])
def test_modes_at_5_and_31_hz_are_both_found_with_no_alias(tmp_path, damped):
    rng, t = np.random.default_rng(1), np.arange(24_000) / 200
    samples = 0.01 * rng.normal(size=len(t))
    for hz in (5, 31):
        ringing = signal.lfilter(*signal.iirpeak(hz, 50, fs=200), rng.normal(size=len(t)))
        samples += ringing if damped else np.sin(2 * np.pi * hz * t)
    np.savetxt(tmp_path / "a.csv", np.c_[t, samples], "%.5f", ",", header="time,z", comments="")
    assert inspect(tmp_path / "a.csv")["modes_hz"] == pytest.approx([5, 31], rel=0.01)


@pytest.mark.parametrize("unit", ["℃", "fahrenheit", "rpm"])
def test_temperatures_and_frequencies_are_not_searched_for_modes(tmp_path, unit):
    rows = "".join(f"{np.sin(index):.3f}\n" for index in range(500))
    (tmp_path / "a.csv").write_text(f"air ({unit})\n{rows}", encoding="utf-8")
    assert inspect(tmp_path / "a.csv", "--rate", 100)["peaks"] == []


def test_statistics_span_blocks_and_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 2000)
    t = np.r_[0:500, 9000:9500] / 10
    values = 1e7 + np.random.default_rng(0).normal(size=1000)
    values[3] = np.nan
    np.savetxt(tmp_path / "a.csv", np.c_[t, values], "%.9f", ",", header="time,z (g)", comments="")
    (channel,) = inspect(tmp_path / "a.csv")["channels"]
    assert (channel["name"], channel["unit"], channel["rate_hz"]) == ("z", "g", 10)
    assert (channel["samples"], channel["missing"], channel["gaps"]) == (1000, 1, 1)
    assert channel["mean"] == pytest.approx(np.nanmean(values), abs=1e-6)
    assert channel["std"] == pytest.approx(np.nanstd(values))


def test_the_plot_and_the_table_show_any_name_as_text(tmp_path):
    rows = "".join(f"{np.sin(index):.3f},\n" for index in range(500))
    (tmp_path / "a.csv").write_text(f"$\\oops$ [bold],dead\n{rows}")
    arguments = [str(tmp_path / "a.csv"), "--rate", "100", "--plot", str(tmp_path / "a.png")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "$\\oops$" in result.stdout
    assert "15.9" in result.stdout  # one radian a sample
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image.convert("L")).std() > 10
