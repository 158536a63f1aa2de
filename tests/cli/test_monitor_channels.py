import json

import numpy as np
import pytest
from typer.testing import CliRunner

from spanwise.errors import BadInput
from spanwise_cli.main import app
from support.watching import cable_stayed


def monitor(path, columns, header, *options):
    np.savetxt(path, np.transpose(columns), "%.6g", ",", header=header, comments="")
    result = CliRunner().invoke(app, ["monitor", str(path), *map(str, options), "--json"])
    if result.exception:
        raise result.exception
    return json.loads(result.stdout)


def quay(tmp_path, *options):
    """A crack that is 1 mm wider for a while, twice, a tide that rises, and a fan that slows."""
    rng, hours = np.random.default_rng(0), np.arange(900)
    crack = rng.normal(1, 0.01, 900) + 2 * ((hours > 500) & (hours < 510)) + 4 * (hours > 800)
    tide = rng.normal(2, 0.01, 900) + (hours > 600)
    fan = rng.normal(1450, 2, 900) - 300 * (hours > 600)
    header = "hours,crack (mm),tide (m),fan (rpm)"
    return monitor(
        tmp_path / "a.csv", [hours, crack, tide, fan], header, "--baseline", 0.5, *options
    )


def test_roles_come_from_units_unless_they_are_given(tmp_path):
    result = quay(tmp_path, "--role", "ti*=load")
    assert [(each["name"], each["role"], each["judged"]) for each in result["channels"]] == [
        ("crack", "gauge", True),
        ("fan", "other", False),
        ("tide", "load", False),
    ]
    assert {name for each in result["incidents"] for name in each["channels"]} == {"crack"}


def test_readings_taken_about_weekly_are_not_silence_and_incidents_have_dates(tmp_path):
    rng, gaps = np.random.default_rng(0), np.resize([7, 4, 10, 6, 14, 5, 9], 40)
    days = np.datetime64("2025-01-01") + gaps.cumsum()
    crack = rng.normal(1, 0.01, 40) + 4 * (np.arange(40) >= 30)
    rows = [f"{day},{mm:.3f}" for day, mm in zip(days, crack, strict=True)]
    (path := tmp_path / "dam.csv").write_text("\n".join(["date,crack (mm)", *rows]))
    result = CliRunner().invoke(app, ["monitor", str(path), "--baseline", "0.4"])
    [incident] = result.stdout.partition("why\n")[2].splitlines()
    assert incident.split()[:2] == [f"{days[31]}T00:00:00Z", "structure"]


def test_an_early_episode_does_not_hide_a_later_one(tmp_path):
    (config := tmp_path / "g.toml").write_text(
        '[[monitoring.limits]]\nchannel="crack"\nunit="mm"\nabove=2'
    )
    incidents = quay(tmp_path, "--config", config)["incidents"]
    first, second = (each for each in incidents if each["cause"].startswith("limit"))
    assert (first["opened_s"], first["cleared_s"]) == (501 * 3600, 511 * 3600)
    assert (second["opened_s"], second["cleared_s"]) == (801 * 3600, None)


@pytest.mark.parametrize(
    ("given", "message"),
    [("tide", "CHANNEL=ROLE"), ("tide=weather", "'load'"), ("tyde=load", "crack, fan, tide")],
)
def test_a_role_that_cannot_apply_is_refused(tmp_path, given, message):
    with pytest.raises(BadInput, match=message):
        quay(tmp_path, "--role", given)


def test_a_stay_that_slackens_is_named_though_it_has_a_twin(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.hstack([cable_stayed(rng, 720), cable_stayed(rng, 360, slack=1)])
    header, options = "deck1,deck2,s0,s1,s2,s3", ["--baseline", 0.666, "--rate", 50]
    result = monitor(tmp_path / "a.csv", rows, header, *options)
    assert [each["channels"] for each in result["incidents"]] == [["s1"]]
    assert result["modes_hz"] == pytest.approx([0.9, 2.3], rel=0.02)
    assert result["member_modes_hz"]["s2"] == pytest.approx([2.9, 5.8, 8.7], rel=0.02)
