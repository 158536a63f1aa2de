from datetime import UTC, datetime

import numpy as np
import pytest
import rainflow

from spanwise.analysis.fatigue import Cycles, Detail
from spanwise.durations import DAY_S, HOUR_S
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise_edge import service
from spanwise_edge.archive import quota
from spanwise_edge.config import GatewayConfig
from support.analysing import AnalysisRig
from support.command import spanwise
from support.sensors import T0, block, reading
from support.served import credentials, serving
from support.servers import eventually, free_port
from support.watching import ambient


def date(at_s):
    return datetime.fromtimestamp(T0 + at_s, UTC)


def crack(*gauges, **more):
    own = {"source": "pot", "unit": "mm", "gauges": list(gauges)}
    return {"calibrations": {"crack": own | more}}


def test_a_corrected_calibration_corrects_the_history_and_the_formulas_on_it():
    twice = {"formulas": {"twice": {"formula": "2 * crack", "unit": "mm"}}}
    rig = AnalysisRig(crack({"polynomial": [0, 0.01]}) | twice)
    for hour in range(3):
        rig.send(reading(hour * HOUR_S, 100 * (hour + 1), "pot", "mV"))
    assert rig.series("twice").mean == pytest.approx([2, 4, 6])
    rig.configure(crack({"polynomial": [1, 0.02]}) | twice)
    rig.restart()
    rig.send(reading(3 * HOUR_S, 400, "pot", "mV"), reading(0.5 * HOUR_S, 150, "pot", "mV"))
    assert rig.series("crack").mean == pytest.approx([3, 4, 5, 7, 9])
    assert rig.series("twice").mean == pytest.approx([6, 8, 10, 14, 18])
    assert rig.series("pot").mean == pytest.approx([100, 150, 200, 300, 400])


def test_a_zero_and_a_replacement_make_no_step_and_limits_apply():
    gauges = {"polynomial": [0, 1]}, {"since": date(2.5 * HOUR_S), "polynomial": [0, 2]}
    limit = {"channel": "crack", "unit": "mm", "above": 2.5}
    rig = AnalysisRig(crack(*gauges, zero_at=date(HOUR_S)), limits=[limit])
    for hour, volts in enumerate([7, 8, 9, 50, 50.5]):
        rig.send(reading(hour * HOUR_S, volts, "pot", "V"))
    assert rig.series("crack").mean == pytest.approx([-1, 0, 1, 1, 2])
    assert not rig.incidents.listed(kind="structure")
    rig.send(reading(5 * HOUR_S, 51, "pot", "V"))
    assert "crack" in rig.incidents.listed(kind="structure")[0].summary


def test_the_site_settings_add_a_calibration_to_a_running_gateway(tmp_path, mosquitto, monkeypatch):
    (tmp_path / "site.toml").write_text(
        '[analysis.bridge.calibrations.crack]\nsource = "pot"\nunit = "mm"\n'
        "zero_at = 2026-01-15T09:00:00Z\ngauges = [{ polynomial = [0, 2] }]\n"
    )
    broker = Broker(port=mosquitto.port)
    settings = {"name": "a", "data_dir": tmp_path, "listen": {"port": free_port()}}
    config = GatewayConfig(**settings, credentials=credentials(), ingest={"broker": broker})
    monkeypatch.setenv("SPANWISE_TOKEN", "admin")
    with serving(service.running, config) as gateway, gateway.http() as http:

        def stored(channel):
            found = http.get("/v1/structures/bridge/series", params={"channel": channel}).json()
            return len(found.get("mean", ())) == 3 and found["mean"]

        eventually(lambda: http.get("/readyz").is_success)
        with Publisher(broker) as publisher:
            for hour in range(3):
                publisher.publish(*wire.encode(reading(hour * HOUR_S, hour, "pot", "V")))
        eventually(lambda: stored("pot"))
        spanwise("site", "apply", tmp_path / "site.toml", "--url", gateway.url)
        assert eventually(lambda: stored("crack")) == pytest.approx([-2, 0, 2])
        assert "zero_at" in spanwise("site", "show", "--url", gateway.url)
        [listed] = http.get("/v1/structures/bridge/analysis").json()["channels"]
    assert (listed["kind"], listed["problem"]) == ("calibration", None)


def test_a_wire_waits_for_the_temperature_that_is_read_with_it():
    gauge = {"vibrating_wire": True, "polynomial": [0, 1], "per_c": 2, "reference_c": 20}
    rig = AnalysisRig(crack(gauge, temperature="air"))
    for hour, celsius in enumerate([20, 25, 10]):
        rig.send(reading(hour * HOUR_S, 1000, "pot", "Hz"))
        rig.send(reading(hour * HOUR_S + 25, celsius))
    assert rig.series("crack").mean == pytest.approx([1000, 1010, 980])


def test_a_corrected_calibration_is_judged_afresh_and_hides_no_real_change():
    rig, rng = (
        AnalysisRig(crack({"polynomial": [0, 1]}), learn_s=4 * DAY_S),
        np.random.default_rng(0),
    )

    def send(days, level):
        for day in days:
            hours = range(24 * day, 24 * day + 24)
            rig.send(*(reading(h * HOUR_S, rng.normal(level, 0.01), "pot", "mm") for h in hours))

    def changed():
        return [each.channels for each in rig.incidents.listed(kind="structure") if each.active]

    send(range(12), 1)
    rig.configure(crack({"polynomial": [5, 2]}))
    send(range(12, 15), 1)
    assert not rig.incidents.listed(kind="structure")
    assert [(c.name, c.judged) for c in rig.monitor.channels("bridge")] == [
        ("crack", True),
        ("pot", False),
    ]
    send(range(15, 18), 2)
    assert changed() == [["crack"]]
    rig.configure(crack({"polynomial": [0, 3]}))
    send(range(18, 19), 2)
    assert changed() == [["crack"]]


def test_a_result_never_replaces_a_sensor_and_one_that_cannot_be_computed_is_not_good():
    rig = AnalysisRig(crack({"polynomial": [0, 1]}))
    rig.send(reading(0, 1, "pot", "V"), reading(0, 7, "crack", "mm"))
    assert rig.series("crack").mean == pytest.approx([7])
    assert "has this name already" in rig.incidents.listed()[0].summary
    assert rig.status()["state"] == "not judged"
    rig.configure({})
    assert not rig.incidents.listed()[0].active


def test_a_calibration_that_never_gives_a_number_is_not_good():
    rig = AnalysisRig(crack({"vibrating_wire": True, "polynomial": [0, 1]}))
    for hour in range(4):
        rig.send(reading(hour * HOUR_S, 0, "pot", "Hz"))
    assert "analysis:crack" in rig.causes()
    rig.send(reading(4 * HOUR_S, 2000, "pot", "Hz"))
    assert rig.series("crack").mean == pytest.approx([4000])
    assert not any(incident.active for incident in rig.incidents.listed())


def test_a_result_with_an_unknown_unit_is_refused():
    with pytest.raises(ValueError, match="'mmm' of crack is not known"):
        AnalysisRig(crack({"polynomial": [0, 1]}, unit="mmm"))


@pytest.mark.parametrize("removed_s", [600, 1800])
def test_nobody_waits_for_a_result_that_was_taken_out_of_the_settings(removed_s):
    rig = AnalysisRig({"formulas": {"twice": {"formula": "2 * gap", "unit": "mm"}}}, learn_s=1200)
    for t, mm in zip(
        range(0, 3600, 120), np.random.default_rng(0).normal(1, 0.01, 30), strict=True
    ):
        if t == removed_s:
            rig.configure({})
        rig.send(reading(t, mm, "gap", "mm"))
    assert rig.causes() == [] and rig.status()["state"] == "normal"


@pytest.mark.parametrize("cuts", [[], [777, 31_000, 31_001, 50_000]])
def test_fatigue_equals_the_whole_records_however_it_is_cut_and_restarted(cuts):
    volts = np.random.default_rng(0).integers(-400, 400, 65_000) / 1024
    strain = {"source": "deck", "unit": "um/m", "gauges": [{"polynomial": [0, 1024]}]}
    settings = {"fatigue": {"weld": {"source": "web", "category_mpa": 71}}}
    rig = AnalysisRig(settings | {"calibrations": {"web": strain}})
    for first, part in zip([0, *cuts], np.split(volts, cuts), strict=True):
        rig.send(block(first / 50, part, 50, unit="V"))
        rig.wait(100)
        rig.restart()
    rig.wait(100)
    cycles = Cycles(*np.array(rainflow.count_cycles(1024 * volts)).T)
    found = rig.analyses.results["bridge"].jobs["weld"].summary("um/m")
    assert sum(count for _, count in found["cycles"]) == cycles.counts.sum()
    expected = Detail(category_mpa=71).damage(cycles, "um/m")
    assert rig.series("weld").mean[-1] == pytest.approx(expected, rel=1e-5)


def test_a_new_category_keeps_the_cycles_whose_raw_data_has_gone():
    rig = AnalysisRig({"fatigue": {"weld": {"source": "deck", "category_mpa": 71}}})
    stress = np.random.default_rng(0).normal(0, 100, (6, 30_000))
    rig.send(*(block(600 * n, part, 50, unit="MPa") for n, part in enumerate(stress)))
    before = rig.series("weld").mean[-1]
    with rig.archive.database.read() as db:
        used = quota.used_bytes(db)
    quota.enforce(rig.archive.database, used - 200_000, rig.now)
    assert rig.archive.record("bridge", T0, T0 + 100) is None
    rig.configure({"fatigue": {"weld": {"source": "deck", "category_mpa": 35.5}}})
    assert rig.analyses.results["bridge"].jobs["weld"].damage == pytest.approx(8 * before, rel=0.01)


def test_tension_is_a_channel_and_a_corrected_mass_corrects_its_history():
    stay = {"source": "deck", "length_m": 50, "mass_kg_m": 40}
    rig, rng = AnalysisRig({"cables": {"stay": stay}}), np.random.default_rng(0)
    for number, hz in enumerate([2, 1.8]):
        samples = ambient(rng, hz * np.arange(1, 5), 5, 600, damping=0.003)[0]
        rig.send(block(600 * number, 0.01 * samples, 50))
    assert rig.series("stay").mean == pytest.approx([1600, 1296], rel=0.02)  # 4mL²f²
    rig.configure({"cables": {"stay": stay | {"mass_kg_m": 20}}})
    assert rig.series("stay").mean == pytest.approx([800, 648], rel=0.02)
    assert {c.name: c.role for c in rig.monitor.channels("bridge")}["stay"] == "gauge"


@pytest.mark.parametrize("seconds", [40, 100])
def test_a_cable_that_gives_no_tension_keeps_one_incident(seconds):
    rig = AnalysisRig({"cables": {"stay": {"source": "deck", "length_m": 50, "mass_kg_m": 40}}})
    for number, noise in enumerate(np.random.default_rng(0).normal(size=(10, 50 * seconds))):
        rig.send(block(600 * number, 0.01 * noise, 50))
    [incident] = [each for each in rig.incidents.listed() if each.cause == "analysis:stay"]
    assert incident.active and len(incident.episodes) == 1


def test_a_formula_whose_inputs_share_no_time_is_not_good():
    rig = AnalysisRig({"formulas": {"gap": {"formula": "north - south", "unit": "mm"}}})
    rig.archive.add([reading(-DAY_S, 1, "south", "mm")])
    for hour in range(4):
        rig.send(reading(hour * HOUR_S, 2, "north", "mm"))
    assert "analysis:gap" in rig.causes()
