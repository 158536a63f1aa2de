"""Turns MQTT messages into stored data: decode, commit, acknowledge, then tell the listeners."""

from spanwise_edge.ingest.ingest import Ingest, Listener
from spanwise_edge.ingest.message import Message
from spanwise_edge.ingest.settings import IngestSettings

__all__ = ["Ingest", "IngestSettings", "Listener", "Message"]
