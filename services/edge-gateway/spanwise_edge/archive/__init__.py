"""A gateway's raw data and labels: stored once, read back aligned, and kept inside a quota."""

from spanwise_edge.archive.align import AlignedRecord
from spanwise_edge.archive.archive import Archive
from spanwise_edge.archive.labels import StoredLabel
from spanwise_edge.archive.streams import Sensor

__all__ = ["AlignedRecord", "Archive", "Sensor", "StoredLabel"]
