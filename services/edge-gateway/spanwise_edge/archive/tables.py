"""The archive's database tables."""

import sqlalchemy as sa

from spanwise_edge.schema import metadata

# One sensor's data of one kind, with one set of channels and units.
streams = sa.Table(
    "streams",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("sensor", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("layout", sa.Text, nullable=False),
    sa.Column("rate_hz", sa.Float),
    sa.Column("first", sa.Float),
    sa.Column("last", sa.Float),
    sa.Column("heard", sa.Float),
    sa.Column("longest_s", sa.Float, nullable=False, default=0),
    sa.Column("samples", sa.BigInteger, nullable=False, default=0),
    sa.Column("gaps", sa.Integer, nullable=False, default=0),
    sa.Column("missing_s", sa.Float, nullable=False, default=0),
    sa.Column("sent_units", sa.Text),  # JSON; null where only the stored units are known
    sa.Column("steps_s", sa.Text),  # JSON: the latest intervals between readings
    sa.Column("removed", sa.Boolean),
    sa.UniqueConstraint("structure", "sensor", "kind", "layout"),
)


def _raw_table(name: str, digest: type[sa.types.TypeEngine], *indexes: sa.Index) -> sa.Table:
    """Return a table of chunks. `serial` is about how many bytes were ever stored before a row."""
    return sa.Table(
        name,
        metadata,
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("stream", sa.Integer, nullable=False),
        sa.Column("start", sa.Float, nullable=False),
        sa.Column("end", sa.Float, nullable=False),
        sa.Column("digest", digest, nullable=False),
        sa.Column("rate_hz", sa.Float),
        sa.Column("samples", sa.Integer, nullable=False),
        sa.Column("serial", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("packed", sa.Boolean),  # whether `data` is in a format of `packing`
        *indexes,
    )


# Ordered by time first, so a commit for 256 sensors rewrites one page of the index, not 256.
blocks = _raw_table(
    "blocks",
    sa.BigInteger,
    sa.Index("blocks_by_time", "end", "stream", "start", "digest", unique=True),
)
# A row holds one reading, or many that were imported or compacted together.
readings = _raw_table(
    "readings",
    sa.BigInteger,
    sa.Index("readings_by_stream", "stream", "end", "start", "digest", unique=True),
)
frames = _raw_table(
    "frames",
    sa.Text,
    sa.Index("frames_by_hash", "digest", "stream", unique=True),
    sa.Index("frames_by_time", "end"),
)
RAW = {"vibration": blocks, "reading": readings, "image": frames}

pins = sa.Table(
    "pins",
    metadata,
    sa.Column("frame", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, primary_key=True),
)

pinned_ranges = sa.Table(
    "pinned_ranges",
    metadata,
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("start", sa.Float, primary_key=True),
    sa.Column("end", sa.Float, nullable=False),
    sa.Column("structure", sa.Text, nullable=False),
)

# A row holds the minutes of one hour, for one channel of a stream of blocks.
summaries = sa.Table(
    "summaries",
    metadata,
    sa.Column("stream", sa.Integer, primary_key=True),
    sa.Column("channel", sa.Integer, primary_key=True),
    sa.Column("hour", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# See `changes`. `batch` is the number of the last batch of trends that carried the day.
changed_days = sa.Table(
    "changed_days",
    metadata,
    sa.Column("stream", sa.Integer, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("hours", sa.Integer, nullable=False),
    sa.Column("taken", sa.Integer, nullable=False),
    sa.Column("batch", sa.BigInteger, nullable=False),
    sa.Index("changed_days_waiting", "day", sqlite_where=sa.text("hours + taken > 0")),
)

gaps = sa.Table(
    "gaps",
    metadata,
    sa.Column("stream", sa.Integer, primary_key=True),
    sa.Column("end", sa.Float, primary_key=True),
    sa.Column("start", sa.Float, nullable=False),
)

# A withdrawn label stays, so that a broker's retained copy cannot bring it back.
labels = sa.Table(
    "labels",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("structure", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("start", sa.Float),
    sa.Column("end", sa.Float),
    sa.Column("frame", sa.Text),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("group", sa.Text),
    sa.Column("withdrawn", sa.Boolean, nullable=False, default=False),
    sa.UniqueConstraint("task", "structure", "subject"),
    sa.Index("labels_by_end", "end"),
    sa.Index("labels_by_frame", "frame"),
    sqlite_autoincrement=True,
)

rejects = sa.Table(
    "rejects",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("received", sa.Float, nullable=False),
    sa.Column("topic", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("head", sa.LargeBinary, nullable=False),
)

counters = sa.Table(
    "archive_counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)
