"""Decodes one payload by one mapping, with no broker or database."""

import json

from spanwise.settings import parse
from spanwise_edge.ingest.decoder import Batch, Decoder
from spanwise_edge.ingest.decoder_state import DecoderState
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.settings import IngestSettings
from support.sensors import T0


def decoder_for(structures=(), **mapping):
    mappings = [{"topic": "site/+", "structure": "bridge"} | mapping]
    settings = parse(IngestSettings, {"mappings": mappings, "structures": structures}, "test")
    return Decoder(settings, DecoderState())


def decode(decoder, payload, topic="site/a", received=T0 + 50, retained=False):
    batch = Batch()
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    decoder.decode(Message(topic, payload, received, retained), batch)
    return [(m.sensor, m.value) for m in batch.measurements], [r.reason for r in batch.rejects]
