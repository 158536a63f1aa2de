import base64
import struct

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.signals.types import Frame, Reading
from support.decoding import decode, decoder_for
from support.pictures import photo
from support.sensors import T0

JPEG = photo(0)


def test_openeew_is_in_gal_and_timed_by_its_last_sample():
    payload = {
        "device_id": "n7",
        "sr": 31.21,
        "device_t": T0 + 1.02,
        "traces": {"x": [0.01, -0.02]},
    }
    [(sensor, record)], _ = decode(decoder_for(preset="openeew"), payload)
    assert (sensor, record.units, record.rate_hz) == ("n7", ("gal",), 31.21)
    assert record.start - T0 == pytest.approx(1.02 - 1 / 31.21, abs=1e-6)


def test_thingsboard_rows_keep_the_channels_that_have_units():
    rows = [{"ts": T0 * 1000 + 500, "values": {"tilt": 0.12, "battery": 3}}]
    found, reasons = decode(
        decoder_for(preset="thingsboard", units={"tilt": "deg"}), {"pier3": rows}
    )
    assert found == [("pier3.tilt", Reading(T0 + 0.5, 0.12, "deg"))]
    assert reasons[0].startswith("battery: a unit is required")


def test_rows_with_a_rate_become_records_split_at_gaps():
    rows = [{"ts": T0 * 1000 + ms, "values": {"z": ms}} for ms in (10, 0, 20, 50)]
    found, _ = decode(decoder_for(preset="thingsboard", unit="g", rate_hz=100), {"deck": rows})
    assert [record.samples.tolist() for _, record in found] == [[[0, 10, 20]], [[50]]]


def test_senml_base_fields_carry_forward():
    pack = [
        {"bn": "b7:", "bt": T0, "bu": "m/s2", "n": "az", "v": 0.01},
        {"n": "az", "t": 0.01, "v": -0.02},
        {"n": "air", "u": "Cel", "bv": 20, "v": 1.5},
        {"n": "door", "vb": True},
    ]
    [(sensor, record), slow], reasons = decode(decoder_for(preset="senml"), pack)
    assert (sensor, record.channels, record.start, record.rate_hz) == ("b7", ("az",), T0, 100)
    assert record.samples.tolist() == [[0.01, -0.02]]
    assert (slow, reasons) == (("b7.air", Reading(T0, 21.5, "Cel")), [])


def test_small_senml_times_are_relative_to_now_unless_retained():
    decoder, pack = decoder_for(preset="senml"), [{"n": "crack", "u": "mm", "t": -5, "v": 0.42}]
    assert decode(decoder, pack) == ([("crack", Reading(T0 + 45, 0.42, "mm"))], [])
    assert decode(decoder, pack, retained=True) == ([], [])


def test_cp_sens_takes_its_rate_and_unit_from_the_sibling_topic():
    decoder = decoder_for(preset="cp-sens", topic="cpsens/+/{sensor}/{channel}/acc/raw/data")
    parent = "cpsens/daq/m1/2/acc/raw"
    payload = struct.pack("<HHQQQ3f", 28, 2, int(T0), 250_000_000, 0, 1, 2, 3)
    assert "no rate and unit" in decode(decoder, payload, f"{parent}/data")[1][0]
    metadata = {"Data": {"Unit": "m/s^2"}, "Analysis chain": [{"Sampling": 512.0}]}
    assert decode(decoder, metadata, f"{parent}/metadata", retained=True) == ([], [])
    [(sensor, record)], _ = decode(decoder, payload, f"{parent}/data")
    assert (sensor, record.channels, record.start, record.rate_hz) == ("m1", ("2",), T0 + 0.25, 512)
    assert record.samples.tolist() == [[1, 2, 3]]
    assert "too few" in decode(decoder, payload[:9], f"{parent}/data")[1][0]


def test_esp32_counts_are_scaled_and_end_at_their_arrival():
    decoder = decoder_for(preset="esp32", sensor="rig", rate_hz=100, unit="g", scale=1 / 256000)
    [(_, record)], _ = decode(decoder, {"t": 81234, "z": [256000, 128000]})
    assert (record.channels, record.samples.tolist()) == (("z",), [[1, 0.5]])
    assert record.end - T0 == pytest.approx(50)


def test_an_io_link_port_with_a_bad_status_does_not_cost_the_others():
    ports = {"gap": "/port[1]/pdin", "tilt": "/port[2]/pdin"}
    channels = {
        name: {"at": ["data", port, "data"], "status_at": ["data", port, "code"]}
        for name, port in ports.items()
    }
    decoder = decoder_for(preset="io-link", sensor="m", unit="mm", scale=0.01, channels=channels)
    data = {"/port[1]/pdin": {"code": 200, "data": "00FA"}, "/port[2]/pdin": {"code": 503}}
    found, reasons = decode(decoder, {"data": data})
    assert found == [("m.gap", Reading(T0 + 50, 2.5, "mm"))]
    assert reasons == ["tilt: the device gives it the status 503"]


def test_fields_are_cut_from_a_lorawan_payload():
    channels = {"value": {"at": "data", "skip_bytes": 1, "count": 1, "unit": "degC", "scale": 0.5}}
    decoder = decoder_for(preset="lorawan", topic="site/{sensor}", channels=channels, f_port=2)
    payload = {"fPort": 2, "data": base64.b64encode(b"\x01\xff\xfd\x09").decode()}
    assert decode(decoder, payload) == ([("a", Reading(T0 + 50, -1.5, "degC"))], [])


def test_a_camera_sends_bare_or_base64_images():
    text = "data:image/jpeg;base64," + base64.encodebytes(JPEG).decode()
    bare = decoder_for(preset="camera", sensor="cam")
    wrapped = decoder_for(preset="camera", sensor="cam", image_at="jpg", time_at="t")
    assert decode(bare, JPEG) == ([("cam", Frame(T0 + 50, JPEG))], [])
    assert decode(wrapped, {"jpg": text, "t": T0}) == ([("cam", Frame(T0, JPEG))], [])


def test_a_plugin_decodes_and_its_faults_are_set_aside(tmp_path, monkeypatch):
    (tmp_path / "site_gauges.py").write_text(
        "from spanwise.signals.types import Measurement, Reading\n"
        "def decode(message):\n"
        "    value, unit = message.payload.decode().split()\n"
        "    reading = Reading(message.arrival(), float(value), unit)\n"
        "    yield Measurement(message.structure, 'gauge', reading)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    decoder = decoder_for(plugin="site_gauges:decode")
    assert decode(decoder, b"1.5 mm") == ([("gauge", Reading(T0 + 50, 1.5, "mm"))], [])
    assert "ValueError" in decode(decoder, b"1.5")[1][0]
    assert "unknown unit" in decode(decoder, b"1.5 furlong")[1][0]


def test_a_count_since_boot_is_not_stored_as_1970():
    payload = {"t": 81234, "unit": "degC", "value": 3}
    found, reasons = decode(decoder_for(preset="senml"), payload, "spanwise/bridge/air/reading")
    assert not found
    assert "clock is not set" in reasons[0]


def test_subscriptions_name_only_the_gateways_structures():
    decoder = decoder_for(["a", "b"], preset="senml", structure=None, topic="s/{structure}/#")
    assert decoder.filters() == ["spanwise/a/#", "spanwise/b/#", "s/a/#", "s/b/#"]


@pytest.mark.parametrize(
    ("mapping", "reason"),
    [
        ({"preset": "thingsboard"}, "needs a unit"),
        ({"preset": "thingsboard", "unit": "furlong"}, "unknown unit"),
        ({"preset": "other"}, "the presets are"),
        ({"sensor": "a", "unit": "g"}, "time_at"),
        ({"preset": "esp32", "unit": "g"}, "sensor"),
        ({"preset": "senml", "topic": "a/#/b"}, "topic"),
        ({"preset": "senml", "structures": ["tunnel"]}, "not in `structures`"),
        ({"plugin": "no_such_module:decode"}, "cannot be loaded"),
    ],
)
def test_an_incomplete_mapping_is_refused_at_the_start(mapping, reason):
    with pytest.raises(BadInput, match=reason):
        decoder_for(**mapping)


def test_a_null_in_an_array_is_missing():
    payload = {"device_id": 7, "sr": 50, "device_t": T0, "traces": {"x": [1, None]}}
    [(sensor, record)], _ = decode(decoder_for(preset="openeew"), payload)
    assert (sensor, np.isnan(record.samples).tolist()) == ("7", [[False, True]])


def test_a_slow_block_becomes_readings():
    payload = {"t": T0, "rate_hz": 0.1, "unit": "mm", "channels": {"a": [1, None, 3]}}
    found, _ = decode(decoder_for(preset="senml"), payload, "spanwise/bridge/ring/vibration")
    assert found == [("ring.a", Reading(T0, 1, "mm")), ("ring.a", Reading(T0 + 20, 3, "mm"))]


def test_a_name_that_keeps_changing_is_stopped_and_known_sensors_carry_on():
    decoder = decoder_for(preset="senml")
    pack = [{"n": f"s{i}", "t": T0, "u": "mm", "v": 1} for i in range(10_001)]
    assert len(decode(decoder, pack[:-1])[0]) == 10_000
    assert "10,000 sensors" in decode(decoder, pack[-1:])[1][0]
    assert len(decode(decoder, pack[:1])[0]) == 1
