"""Payloads as their makers specify them."""

import base64
import struct
from datetime import datetime

import pytest

from spanwise.errors import BadInput
from spanwise.settings import parse
from spanwise.signals.types import Reading
from spanwise_edge.ingest.decoder import Decoder
from spanwise_edge.ingest.decoder_state import DecoderState
from spanwise_edge.ingest.settings import IngestSettings
from support.decoding import decode, decoder_for
from support.sensors import T0

AIR = {"sensor": "air", "time_at": "Time", "channels": {"value": {"at": "c", "unit": "degC"}}}
TILT = {"tilt": {"at": ["uplink_message", "frm_payload"], "count": 1, "unit": "deg", "scale": 0.01}}


def uplink(**fields):
    device = {"end_device_ids": {"device_id": "pier"}}
    return device | {"received_at": "2026-01-15T08:00:00.250000000Z", "uplink_message": fields}


def frame(*values):
    return base64.b64encode(struct.pack(f">{len(values)}h", *values)).decode()


def test_local_times_are_read_in_the_mappings_zone_unless_they_name_one():
    decoder = decoder_for(**AIR, time_zone="Asia/Shanghai")
    for time in ("2026-01-15T16:00:00", "2026-01-15T08:00:00Z"):
        assert decode(decoder, {"Time": time, "c": 4.5}) == (
            [("air", Reading(T0, 4.5, "degC"))],
            [],
        )
    found, [reason] = decode(decoder_for(**AIR), {"Time": "2026-01-15T16:00:00", "c": 4.5})
    assert (found, "set `time_zone`" in reason) == ([], True)


@pytest.mark.parametrize("utc", ["2025-10-26T00:30Z", "2025-10-26T01:30Z"])
def test_the_hour_that_comes_twice_is_told_apart_by_arrival(utc):
    decoder, t = decoder_for(**AIR, time_zone="Europe/Berlin"), datetime.fromisoformat(utc)
    payload = {"Time": "2025-10-26T02:30:00", "c": 1}
    [(_, reading)], _ = decode(decoder, payload, received=t.timestamp() + 2)
    assert reading.t == t.timestamp()


def test_a_null_reading_is_missing_and_no_fault():
    assert decode(decoder_for(**AIR), {"Time": T0, "c": None}) == ([], [])


def test_flags_and_serial_numbers_are_not_lengths():
    payload = {"time": T0, "deviceInfo": {"deviceName": "c1"}, "fPort": 2}
    payload["object"] = {"crack": 0.4, "ok": True, "serial": "2414", "gap": "1.5"}
    decoder = decoder_for(preset="chirpstack", unit="mm", units={"gap": "mm"})
    found, [reason] = decode(decoder, payload)
    assert found == [("c1.crack", Reading(T0, 0.4, "mm")), ("c1.gap", Reading(T0, 1.5, "mm"))]
    assert "ok: true or false" in reason
    assert "serial: text is left out" in reason


def test_an_own_message_may_end_in_a_nul_but_not_hold_a_flag():
    decoder, topic = decoder_for(**AIR), "spanwise/bridge/c/reading"
    payload = b'{"t": %d, "unit": "mm", "value": 0.4}\0' % T0
    assert decode(decoder, payload, topic) == ([("c", Reading(T0, 0.4, "mm"))], [])
    assert "not True" in decode(decoder, payload.replace(b"0.4", b"true"), topic)[1][0]


def test_thingsboard_rows_with_no_time_are_timed_on_arrival():
    decoder, rows = decoder_for(preset="thingsboard", unit="deg"), {"pier": [{"tilt": 0.5}]}
    assert decode(decoder, rows) == ([("pier.tilt", Reading(T0 + 50, 0.5, "deg"))], [])
    assert decode(decoder, rows, retained=True) == ([], [])


def test_a_time_in_the_wrong_unit_is_named():
    rows = {"pier": [{"ts": T0, "values": {"tilt": 0.5}}]}
    assert "is it in seconds?" in decode(decoder_for(preset="thingsboard", unit="deg"), rows)[1][0]


@pytest.mark.parametrize(("version", "read"), [(5, True), (10, True), (26, True), (11, False)])
def test_a_senml_version_that_is_not_understood_is_refused(version, read):
    pack = [{"bver": version, "n": "a", "u": "m", "v": 1}]
    found, reasons = decode(decoder_for(preset="senml"), pack)
    assert (bool(found), bool(reasons)) == (read, not read)


@pytest.mark.parametrize(
    ("stated", "value", "unit"),
    [("%", 50, "%"), ("/100", 0.5, "%"), ("g", 5e-4, "kg"), ("km", 500, "m"), ("lx", 0.5, "raw")],
)
def test_senml_units_mean_what_its_registry_says(stated, value, unit):
    pack = [{"n": "a", "t": T0, "u": stated, "v": 0.5}]
    assert decode(decoder_for(preset="senml"), pack) == ([("a", Reading(T0, value, unit))], [])


@pytest.mark.parametrize("cut", range(len("b7:gauge1") + 1))
def test_a_senml_name_is_the_same_however_it_is_shared_with_the_base_name(cut):
    pack = [{"bn": "b7:gauge1"[:cut], "n": "b7:gauge1"[cut:], "u": "m", "v": 1}]
    assert decode(decoder_for(preset="senml"), pack)[0][0][0] == "b7.gauge1"


@pytest.mark.parametrize(
    "mapping",
    [
        {"preset": "the-things-stack"},
        {
            "preset": "lorawan",
            "sensor": "pier",
            "time_at": "received_at",
            "channels_at": ["uplink_message", "decoded_payload"],
        },
    ],
)
def test_the_things_stacks_decoded_payload_is_timed_by_the_server(mapping):
    decoder = decoder_for(**mapping, units={"tilt": "deg"})
    payload = uplink(f_port=2, frm_payload=frame(50), decoded_payload={"tilt": 0.5})
    assert decode(decoder, payload) == ([("pier.tilt", Reading(T0 + 0.25, 0.5, "deg"))], [])


def test_each_lorawan_port_has_its_own_mapping_and_other_frames_are_ignored():
    common = {"topic": "site/+", "structure": "bridge", "preset": "the-things-stack"}
    battery = {"battery": {"at": ["uplink_message", "frm_payload"], "unit": "mV"}}
    mappings = [
        common | {"f_port": 2, "channels": TILT},
        common | {"f_port": 5, "channels": battery},
    ]
    decoder = Decoder(parse(IngestSettings, {"mappings": mappings}, "test"), DecoderState())
    found = [decode(decoder, uplink(f_port=port, frm_payload=frame(3250))) for port in (2, 5, 9)]
    assert found == [
        ([("pier.tilt", Reading(T0 + 0.25, 32.5, "deg"))], []),
        ([("pier.battery", Reading(T0 + 0.25, 3250, "mV"))], []),
        ([], []),
    ]
    assert decode(decoder, uplink()) == ([], [])


@pytest.mark.parametrize(
    ("mapping", "reason"),
    [
        ({"preset": "lorawan", "sensor": "a", "channels": TILT}, "set `f_port`"),
        (AIR | {"clock": "arrival"}, "`time_at` would have no effect"),
        (AIR | {"time_unit": "ms", "time_zone": "Asia/Tokyo"}, "`time_zone` would have no"),
        (AIR | {"time_zone": "Mars"}, "such as Europe/Berlin"),
        (AIR | {"unit": "mm"}, "`unit` would have no effect"),
        (AIR | {"units": {"vaule": "mm"}}, "no effect on vaule"),
        (AIR | {"sensor_at": "id"}, "`sensor_at` would have no effect"),
        (AIR | {"channels_at": "data"}, "`channels_at` would have no effect"),
        (AIR | {"header": "<H"}, "`header` would have no effect"),
        (AIR | {"sample_type": ">i2"}, "without `encoding`"),
        (AIR | {"rate_hz": 1, "rate_at": "sr"}, "`rate_at` would have no effect"),
        (AIR | {"metadata_topic": "m", "topic": "a/b"}, "`metadata_topic` would have no"),
        ({"preset": "senml", "time_at": "t"}, "no effect on senml"),
        ({"preset": "thingsboard", "unit": "mm", "sensor": "a"}, "`sensor` would have no"),
        ({"preset": "camera", "sensor": "a", "time_at": "t"}, "on a bare image"),
        ({"plugin": "a:b", "scale": 2}, "beside `plugin`"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_an_error(mapping, reason):
    with pytest.raises(BadInput, match=reason):
        decoder_for(**mapping)


def test_a_mapping_that_an_earlier_one_hides_is_an_error():
    def settings(*topics):
        mappings = [{"topic": topic, "structure": "s", "preset": "senml"} for topic in topics]
        return parse(IngestSettings, {"mappings": mappings}, "test")

    assert len(settings("a/b", "a/+", "a/#").mappings) == 3
    with pytest.raises(BadInput, match="an earlier one takes all"):
        settings("a/+", "a/{sensor}")
