"""The settings that each preset fills in, by its maker's specification."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "openeew": {
        "sensor_at": "device_id",
        "channels_at": "traces",
        "time_at": "device_t",
        "time_marks": "last",
        "rate_at": "sr",
        "unit": "gal",
    },
    "thingsboard": {
        "records_at": ["{sensor}", "*"],
        "channels_at": "values",
        "time_at": "ts",
        "time_unit": "ms",
    },
    "senml": {"format": "senml"},
    "sparkplug": {"format": "sparkplug"},
    "cp-sens": {
        "format": "binary",
        "header": "<HHQQQ",
        "header_length_field": 0,
        "sample_type": "<f4",
        "time_at": ["header", 2],
        "nanoseconds_at": ["header", 3],
        "metadata_topic": "metadata",
        "rate_at": ["metadata", "Analysis chain", 0, "Sampling"],
        "unit_at": ["metadata", "Data", "Unit"],
    },
    "esp32": {"clock": "boot", "time_at": "t", "time_unit": "ms"},
    "io-link": {"clock": "arrival", "encoding": "hex", "sample_type": ">i2"},
    "lorawan": {"clock": "arrival", "encoding": "base64", "sample_type": ">i2"},
    "the-things-stack": {
        "sensor_at": ["end_device_ids", "device_id"],
        "time_at": "received_at",
        "channels_at": ["uplink_message", "decoded_payload"],
        "encoding": "base64",
        "sample_type": ">i2",
    },
    "chirpstack": {
        "sensor_at": ["deviceInfo", "deviceName"],
        "time_at": "time",
        "channels_at": "object",
        "encoding": "base64",
        "sample_type": ">i2",
    },
    "camera": {"format": "image"},
}
LORAWAN_PRESETS = ("lorawan", "the-things-stack", "chirpstack")
PORT_PATHS = (("uplink_message", "f_port"), ("fPort",), ("port",))
"""Where The Things Stack, ChirpStack and most other network servers put a frame's port."""
FRAME_KEYS = ("frm_payload", "data", "payload", "payload_raw")
"""What they call a frame's own bytes."""


def with_preset(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a mapping's fields over those of its preset, less any that would mask them."""
    if fields.get("preset") is None:
        return fields
    if str(fields["preset"]) not in PRESETS:
        raise ValueError(f"the presets are {', '.join(PRESETS)}")
    preset = dict(PRESETS[fields["preset"]])
    if fields.get("time_at") is not None and preset.get("clock") == "arrival":
        del preset["clock"]
    if fields.get("unit_at") is not None:
        preset.pop("unit", None)
    return preset | fields
