import numpy as np

from spanwise_edge.archive import Archive
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.settings import IngestSettings
from spanwise_edge.schema import open_database
from spanwise_sim.config import Replay, SimulatorConfig
from spanwise_sim.datasets import generate
from spanwise_sim.simulator import simulate
from support.servers import eventually


def test_a_gateway_stores_what_the_simulator_counts_with_data_under_every_label(broker, tmp_path):
    config = SimulatorConfig(
        broker=broker.settings,
        replay=[
            Replay(data=generate(kind, tmp_path / kind, sites=1), task=kind, split="test")
            for kind in ("spans", "lining", "tunnels")
        ],
        structures=[{"name": "tube", "kind": "tunnel", "vibration_task": "live"}],
        speed=1e5,
        duration_s=120,
    )
    archive, stored = Archive(open_database(None)), []
    with Ingest(
        "gateway", IngestSettings(broker=broker.settings), archive, [stored.extend]
    ) as ingest:
        eventually(lambda: ingest.ready)
        sent = simulate(config).values()
        eventually(lambda: len(stored) == sum(counts["measurements"] for counts in sent))
        eventually(lambda: len(archive.labels("live")) == 11)
    assert archive.rejects() == []
    for task, count, shape in [("spans", 32, (3, 1024)), ("live", 11, (3, 2048))]:
        labels = archive.labels(task)
        records = [archive.record(x.structure, x.label.start, x.label.end) for x in labels]
        assert [record.samples.shape for record in records] == [shape] * count
        assert all(np.isfinite(record.samples).all() for record in records)
    assert sum(archive.frame(x.label.frame) is not None for x in archive.labels("lining")) == 48
    events = archive.labels("tunnels")
    assert [len(archive.frames(x.structure, x.label.start, x.label.end)) for x in events] == [
        1
    ] * 20
