"""Taking back an import that was made with a wrong unit or scale."""

from collections.abc import Iterable
from functools import cache

from spanwise.errors import Conflict
from spanwise.store.database import Connection
from spanwise_edge.archive import streams, tables
from spanwise_edge.archive.chunks import Chunk


def make_way(db: Connection, chunks: Iterable[Chunk], overwrite: bool) -> None:
    """A file is always cut at the same times, so an earlier import of it has the very same spans.

    Live messages and other files do not, and are left alone.
    """
    stored = cache(lambda key: streams.select(db, key.structure, key.kind, [key.sensor]))
    for chunk in chunks:
        table = tables.RAW[chunk.key.kind]
        for stream in stored(chunk.key):
            channels, units = streams.layout_of(stream.layout)
            if channels != chunk.key.channels or not stream.first <= chunk.start <= stream.last:
                continue
            earlier = table.delete().filter_by(
                stream=stream.id, start=chunk.start, end=chunk.end, samples=chunk.samples
            )
            if units == chunk.key.units:
                earlier = earlier.where(table.c.digest != chunk.digest)
            if count := db.execute(earlier).rowcount:
                if not overwrite:
                    raise Conflict(
                        f"{chunk.key.sensor} has other values or units stored for these times: "
                        "give --replace to store these instead, or --sensor if it is another sensor"
                    )
                streams.shorten(db, stream.id, count * chunk.samples)
