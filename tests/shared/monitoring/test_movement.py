import numpy as np
import pytest

from spanwise.durations import DAY_S
from spanwise.monitoring import Monitor
from spanwise.monitoring.findings import Cleared, episodes
from spanwise.monitoring.monitor import MonitorState
from spanwise.monitoring.settings import MonitorSettings
from support.watching import found

NAMES, UNITS = ["crack", "air"], ["mm", "degC"]


def crack(days, each_day=4, seed=0):
    """Days, and a crack that closes 0.05 mm a degree, with the air's temperature."""
    rng, day = np.random.default_rng(seed), np.arange(days * each_day) / each_day
    air = 15 + 8 * np.sin(day / 58) + 3 * np.sin(day / 2) + 3 * np.sin(2 * np.pi * day + 1)
    air += rng.normal(0, 0.2, day.size)
    return day, rng.normal(2 - 0.05 * air, 0.005), air


def watched(day, *rows, learn=14, names=NAMES, units=UNITS, **options):
    rows, t, first = np.array(rows), day * DAY_S, day < learn
    monitor = Monitor(**options).fit(rows[:, first], t=t[first], channels=names, unit=units)
    return monitor, monitor.update(rows[:, ~first], t=t[~first], channels=names, unit=units)


def test_a_step_is_told_in_the_unit_sent_and_stays_open_until_it_is_undone():
    day, mm, air = crack(100)
    monitor, changes = watched(day, mm + 0.2 * ((day >= 30) & (day < 90)), air)
    finding, cleared = changes
    assert finding.t == 30.5 * DAY_S and finding.since == 30 * DAY_S  # the third reading
    assert "crack has moved by +0." in finding.summary and "temperature" in finding.summary
    [evidence] = finding.evidence
    assert evidence.observed - evidence.expected == pytest.approx(0.2, abs=0.03)
    assert isinstance(cleared, Cleared) and 90 < cleared.t / DAY_S < 94
    assert monitor.state == "normal"


def test_a_water_level_that_is_read_about_weekly_explains_a_crack():
    rng = np.random.default_rng(0)
    day = np.cumsum(rng.uniform(4, 10, 120))
    level = 20 + 8 * np.sin(day / 40) + rng.normal(0, 2, day.size)
    mm = rng.normal(0.2 * level, 0.02) + 0.5 * (np.arange(day.size) >= 100)
    options = {"learn": 200, "names": ["crack", "level"], "units": ["mm", "m"]}
    [finding] = watched(day, mm, level, roles={"level": "load"}, **options)[1]
    assert day[100] < finding.t / DAY_S < day[103] and "effect of level" in finding.summary


def test_a_gauge_that_speeds_up_says_when_it_would_reach_its_limit():
    day, mm, air = crack(40)
    limits = MonitorSettings(limits=[{"unit": "mm", "above": 5}])
    _, changes = watched(day, mm + 0.1 * np.maximum(day - 30, 0), air, settings=limits)
    [speeding] = [each.first for each in episodes(changes) if each.first.cause == "speeding:crack"]
    assert speeding.t < 35 * DAY_S and "reaches 5 mm in 3" in speeding.summary  # 3.6 mm at 0.1


def test_a_gauge_that_gathers_speed_slowly_does_not_hide_in_its_own_scatter():
    day, mm, air = crack(48)
    wander = 0.01 * np.sin(day / 1.3)
    _, changes = watched(day, mm + wander + 0.002 * np.maximum(day - 25, 0) ** 2, air)
    assert [each.first.cause for each in episodes(changes)] == ["change:crack", "speeding:crack"]


def test_the_evidence_of_a_speed_up_is_how_far_the_gauge_has_moved_and_not_its_last_rate():
    day, mm, air = crack(48)
    grows = mm + 0.05 * air + 0.002 * np.maximum(day - 25, 0) ** 2
    _, changes = watched(day, grows, names=NAMES[:1], units=UNITS[:1])
    [worst] = [each.worst for each in episodes(changes) if each.first.cause == "speeding:crack"]
    grown = [0.002 * max(t / DAY_S - 25, 0) ** 2 for t in (worst.since, worst.t)]
    [evidence] = worst.evidence
    assert evidence.observed - evidence.expected == pytest.approx(grown[1] - grown[0], abs=0.05)


def test_a_step_is_not_told_as_a_rate():
    day, mm, air = crack(45)
    monitor, _ = watched(day, mm + 1.0 * (day >= 30), air)
    assert abs(monitor.outlook("crack").rate_per_day) < 1e-6  # under 0.001 mm


def test_a_loggers_mark_is_a_sensor_fault_after_a_gateway_has_converted_it():
    day, mm, air = crack(16)
    t, rows, first = day * DAY_S, np.array([np.where(day < 15, mm, -9999) / 1000, air]), day < 14
    monitor, layout = Monitor(), {"channels": NAMES, "unit": ["m", "degC"]}
    monitor.sent_units = {"crack": "mm"}
    monitor.fit(rows[:, first], t=t[first], **layout)
    [finding] = monitor.update(rows[:, ~first], t=t[~first], **layout)
    assert (finding.kind, finding.summary) == ("sensor", "crack: out of range")


def test_a_crack_that_grew_through_its_baseline_year_says_so():
    day, mm, air = crack(372, each_day=1)
    monitor, changes = watched(day, mm + 0.004 * day, air, learn=365)
    assert [finding.cause for finding in changes] == ["drift:crack"]
    outlook = monitor.outlook("crack")
    assert outlook.rate_per_day == pytest.approx(4e-6, rel=0.25) and "trend" in outlook.notes[0]


def test_a_step_in_the_baseline_is_noted_and_hides_no_smaller_one():
    day, mm, air = crack(40)
    monitor, changes = watched(day, mm + 3 * (day >= 12) + 0.2 * (day >= 35), air, learn=30)
    assert [int(finding.t // DAY_S) for finding in changes] == [35]
    assert "holds a step of +" in monitor.outlook("crack").notes[0]


@pytest.mark.parametrize("learn", [0.05, 1, 5, 10])
@pytest.mark.parametrize("ramp", [0.001, 0.15])
def test_a_step_in_a_short_baseline_is_noted_and_hides_no_smaller_one(learn, ramp):
    rng, share = np.random.default_rng(0), np.arange(240) / 60
    air = 10 + 2 * np.sin(2 * np.pi * learn * share) + rng.normal(0, 0.05, share.size)
    mm = rng.normal(2 - 0.01 * air, 0.005) + 3 * np.clip((share - 0.15) / ramp, 0, 1)
    monitor, changes = watched(learn * share, mm + 1.0 * (share >= 1.5), air, learn=learn)
    assert 1.5 <= changes[0].t / DAY_S / learn < 1.6 and monitor.state == "changed"
    assert "holds a step of +" in monitor.outlook("crack").notes[0]


@pytest.mark.parametrize("learn", [0.2, 5, 14])
@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("steps", [(0.2,), (0.15, 0.4), (0.1, 0.25, 0.4), "trend"])
def test_steps_or_a_trend_in_a_baseline_never_leave_a_like_step_green(learn, gap, steps):
    rng, share = np.random.default_rng(1), np.arange(360) / 240
    air = 10 + 3 * np.sin(2 * np.pi * learn * share) + rng.normal(0, 0.1, share.size)
    mm = rng.normal(2 - 0.02 * air, 0.01) + (3 * share if steps == "trend" else 0)
    mm += sum(np.clip((share - at) / 0.02, 0, 1) for at in [*steps * (steps != "trend"), 1.25])
    kept = (share < 0.45) | (share > 0.45 + 0.2 * gap)
    monitor, changes = watched(learn * share[kept], mm[kept], air[kept], learn=learn)
    if steps == "trend" and monitor.state != "changed":
        assert learn < 7 and "too short" in monitor.channels()[1].reason
    else:
        assert monitor.state == "changed" and changes[-1].t / DAY_S / learn >= 1.25


def test_a_trend_that_stops_after_a_short_baseline_is_no_change():
    day, mm, air = crack(30)
    monitor, changes = watched(day, mm + 0.2 * np.minimum(day, 15), air)
    assert changes == [] and monitor.state == "normal"


def test_a_gauge_whose_few_spells_of_readings_all_differ_is_not_judged():
    spell = np.repeat(np.arange(4), 12)
    day = np.array([0, 1, 6, 11])[spell] / 24 + np.tile(np.arange(12), 4) / 1440
    rng = np.random.default_rng(0)
    mm, air = rng.normal(10 * spell, 1), rng.normal(np.array([2, 3, 12, 14])[spell], 0.1)
    monitor, changes = watched(day, mm, air, learn=0.4)
    assert changes == [] and monitor.state == "outside learned conditions"
    assert "too short, uneven" in monitor.channels()[1].reason


def test_a_passing_load_in_a_short_baseline_is_no_step():
    mm = np.random.default_rng(0).normal(np.tile([0, 0, 0, 0.1, 3, 6, 3, 0.1, 0, 0, 0, 0], 4), 0.01)
    mm[7:] += 0.2
    monitor, changes = watched(np.arange(48) / 24, mm, learn=0.5, names=["crack"], units=["mm"])
    assert changes == [] and "step" not in monitor.outlook("crack").notes[0]


def test_a_step_that_follows_a_load_in_a_short_baseline_is_learned_as_its_effect():
    rng, day = np.random.default_rng(0), np.arange(240) / 24
    level = rng.normal(5 + 3 * ((day >= 2) & (day < 7)), 0.01)
    options = {"names": ["crack", "level"], "units": ["mm", "m"], "roles": {"level": "load"}}
    monitor, changes = watched(day, rng.normal(0.2 * level, 0.005), level, learn=5, **options)
    assert changes == [] and "step" not in monitor.outlook("crack").notes[0]


def test_the_band_holds_the_readings_of_an_unchanged_gauge():
    day, mm, air = crack(30)
    outlook = watched(day, mm, air)[0].outlook("crack", day * DAY_S)
    assert (np.abs(mm / 1000 - outlook.expected) < 3e-5).all() and not outlook.drift_judged
    assert (np.subtract(outlook.high, outlook.low) < 1e-4).all()


@pytest.mark.parametrize("each_day_mm", [0, 0.02])
def test_the_band_stays_behind_a_crack_that_has_opened_or_keeps_growing(each_day_mm):
    day, mm, air = crack(70)
    grown = np.where(day >= 30, each_day_mm * (day - 30) if each_day_mm else 0.2, 0)
    outlook = watched(day, mm + grown, air)[0].outlook("crack", day * DAY_S)
    assert (np.abs(mm / 1000 - outlook.expected) < 1e-4).all()  # the crack grows by up to 8e-4
    assert ((mm + grown) / 1000 > outlook.high)[day > 40].all()


def test_a_gauge_that_has_long_held_only_nan_is_not_normal_until_it_is_back():
    day, mm, air = crack(30)
    lost = np.where((day >= 20) & (day < 25), np.nan, mm)
    states = [watched(day[:n], lost[:n], air[:n])[0].state for n in (82, 100, 120)]
    assert states == ["normal", "no data", "normal"]


def test_a_change_that_the_first_release_found_stays_open_and_the_gauge_is_judged_at_once():
    day, mm, air = crack(20)
    old, _ = watched(day, mm, air)
    saved = old.memory.model_dump(exclude={"moves"})
    point = (saved["recent"]["crack"]["latest"], 1e-3, 3e-3, 2e-3, 15, True)
    saved["recent"]["crack"] |= {"raised": 2, "windows": {"crack": ([point], [point])}}
    memory = MonitorState.model_validate(saved)
    new = Monitor(history=old.history, memory=memory, baselines=old.baselines)
    assert new.readings(20 * DAY_S, {"crack": (mm[-4], "mm"), "air": (air[-4], "degC")}) == []
    assert new.state == "changed" and new.memory.recent["crack"].state == "normal"


def test_a_fall_of_a_quarter_takes_three_readings_in_weather_never_seen():
    rng, day = np.random.default_rng(0), np.arange(24 * 20) / 24
    air = rng.normal(30, 0.1, day.size) - 4 * np.maximum(day - 14, 0)
    hz = rng.normal(4, 0.01, day.size) * np.where(np.arange(day.size) >= day.size - 3, 0.75, 1)
    [finding] = watched(day, hz, air, names=["f1", "air"], units=["Hz", "degC"])[1]
    assert finding.t == day[-1] * DAY_S


@pytest.mark.parametrize(("peak_mm", "kinds"), [(200, ["sensor"]), (12, [])])
def test_spikes_far_beyond_a_gauges_range_are_a_sensor_fault(peak_mm, kinds):
    mm = np.linspace(0, 5, 400) + np.random.default_rng(0).normal(0, 0.01, 400)
    mm[[300, 310, 311, 330]] = peak_mm
    changes = Monitor().update(mm, t=np.arange(400), channels=["laser"], unit="mm")
    assert [finding.kind for finding in found(changes)] == kinds


@pytest.mark.parametrize(("wide_h", "back_h"), [(72, 0), (4, 6), (30, 30)])
def test_a_crack_that_stays_open_after_a_wider_spell_stays_changed(wide_h, back_h):
    mm = np.repeat([0.5, 7.9, 0.5, 2.0], [436, wide_h, back_h, 300])
    mm = np.random.default_rng(0).normal(mm, 0.003)
    monitor, changes = watched(np.arange(mm.size) / 24, mm, names=["crack"], units=["mm"])
    assert monitor.state == "changed" and not isinstance(changes[-1], Cleared)


def test_after_a_slide_has_stopped_the_calm_before_it_is_no_longer_the_measure():
    day, mm, air = crack(150, each_day=1)
    mm += np.clip(day - 30, 0, 8) + 0.2 * np.sin(day / 3) * np.clip((day - 50) / 100, 0, 1)
    _, changes = watched(day, mm, air)
    assert sorted(each.first.cause for each in episodes(changes)) == [
        "change:crack",
        "speeding:crack",
    ]
