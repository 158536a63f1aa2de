"""Sparkplug B payloads, encoded here byte by byte from the specification's field numbers."""

import struct

import pytest

from spanwise.signals.types import Reading
from spanwise_edge.archive import Archive
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database
from support.decoding import decode, decoder_for
from support.sensors import T0

NAME, ALIAS, TIME, TYPE, NULL, PROPERTIES, INT, DOUBLE, BYTES, TEMPLATE = (
    1, 2, 3, 4, 7, 9, 10, 13, 16, 18,
)  # fmt: skip
BIRTH, DATA = "spBv1.0/site/DBIRTH/plc/pier", "spBv1.0/site/DDATA/plc/pier"
MAPPING = {"preset": "sparkplug", "topic": "spBv1.0/site/#", "structure": "bridge"}


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(tag, value):
    if isinstance(value, dict):
        value = b"".join(map(field, value, value.values()))
    if isinstance(value, float):
        return varint(tag << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    return varint(tag << 3 | 2) + varint(len(value)) + value


def payload(*metrics, at_s=0):
    return field(1, int((T0 + at_s) * 1000)) + b"".join(field(2, each) for each in metrics)


def unit(text):
    return {1: b"engUnit", 2: {1: 12, 8: text}}


BORN = payload(
    {NAME: b"bdSeq", TYPE: 8, 11: 0},
    {NAME: b"Door", ALIAS: 2, TYPE: 11, 14: 1},
    {NAME: b"Gauges/Crack", ALIAS: 0, TYPE: 10, PROPERTIES: unit(b"mm"), DOUBLE: 0.4},
    {NAME: b"Air", ALIAS: 1, TYPE: 2, PROPERTIES: unit("°C".encode()), NULL: 1},
)


@pytest.fixture
def decoder():
    decoder = decoder_for(**MAPPING, units={"z": "g"})
    assert decode(decoder, BORN, BIRTH) == ([("pier.Gauges.Crack", Reading(T0, 0.4, "mm"))], [])
    return decoder


@pytest.mark.parametrize("minus_five", [2**16 - 5, 2**32 - 5])
def test_an_alias_takes_its_name_type_and_unit_from_the_birth(decoder, minus_five):
    data = payload({ALIAS: 1, INT: minus_five, TIME: int(T0 * 1000) + 500}, {ALIAS: 2, 14: 0})
    assert decode(decoder, data, DATA) == ([("pier.Air", Reading(T0 + 0.5, -5, "°C"))], [])


def test_a_new_birth_replaces_the_aliases(decoder):
    decode(decoder, payload({NAME: b"z", ALIAS: 0, TYPE: 10, NULL: 1}), BIRTH)
    found, [reason] = decode(decoder, payload({ALIAS: 0, DOUBLE: 1.0}, {ALIAS: 1, INT: 1}), DATA)
    assert (found, "rebirth" in reason) == ([("pier.z", Reading(T0, 1, "g"))], True)


def test_a_value_of_bad_quality_is_left_out(decoder):
    bad = {ALIAS: 0, DOUBLE: 99.0, PROPERTIES: {1: b"Quality", 2: {1: 3, 3: 500}}}
    reason = "Gauges/Crack: the device gives it the quality 500"
    assert decode(decoder, payload(bad), DATA) == ([], [reason])


def test_a_template_gives_its_members_and_an_array_a_block():
    member = {NAME: b"z", TYPE: 30, BYTES: struct.pack("<2f", 1, -2)}
    born = payload({NAME: b"deck", TYPE: 19, TEMPLATE: {2: member}})
    [(sensor, record)], _ = decode(decoder_for(**MAPPING, unit="g", rate_hz=100), born, BIRTH)
    assert (sensor, record.channels, record.samples.tolist()) == ("pier", ("deck.z",), [[1, -2]])


def test_commands_are_no_measurements_and_other_bytes_are_named(decoder):
    command = payload({ALIAS: 0, DOUBLE: 9.0})
    assert decode(decoder, command, DATA.replace("DDATA", "DCMD")) == ([], [])
    assert "not Sparkplug" in decode(decoder, b'{"a": 1}', DATA)[1][0]


def test_a_birth_outlives_a_restart(tmp_path):
    archive = Archive(open_database(tmp_path / "gateway.db"))
    for topic, sent in [(BIRTH, BORN), (DATA, payload({ALIAS: 0, DOUBLE: 2.0}, at_s=1))]:
        ingest = Ingest("north", IngestSettings(mappings=[MAPPING]), archive)
        ingest.receive([Message(topic, sent, T0)])
    assert archive.readings("bridge", "pier.Gauges.Crack", T0, T0 + 2)[1].tolist() == [4e-4, 2e-3]
