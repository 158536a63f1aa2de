import os

from spanwise.federation import deletion, task_store
from spanwise.monitoring.findings import Finding
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import quota
from spanwise_edge.cameras.sightings import KEPT, Sighting, Sightings
from support.fleet import tensor_task


def test_the_newest_alarms_and_an_incidents_own_outlive_the_quota(archive, incidents):
    sightings = Sightings(archive, incidents)
    shots = [Frame(t, os.urandom(20_000)) for t in range(200)]
    archive.add(Measurement("tunnel", "cam", shot) for shot in shots)
    incidents.raise_cause(
        Finding("tunnel", "crack", "structure", 0, "crack", frame=shots[0].sha256)
    )
    for shot in shots[:70]:
        where = "cracks", "tunnel", "cam", shot.sha256, shot.t
        sightings.add(Sighting(*where, 1, "crack", {}, 0.9, 0.5, True, False), b"heat")
    with archive.database.read() as db:
        used_bytes = quota.used_bytes(db)
    quota.enforce(archive.database, int(0.7 * used_bytes))
    left = [item.value.t for item in archive.frames("tunnel", 0, 100)]
    assert left == [0, *range(70 - KEPT, 70)] == [alarm.t for alarm in sightings.alarms()][::-1]


def test_no_label_is_asked_for_once_the_task_is_deleted(archive, incidents):
    sightings, shot = Sightings(archive, incidents), Frame(0, b"frame")
    archive.add([Measurement("tunnel", "cam", shot)])
    with archive.database.write() as db:
        task_store.define(
            db,
            task_store.TaskState(
                task_store.Definition(task=tensor_task()), task_store.TaskProgress()
            ),
        )
    where = "t", "tunnel", "cam", shot.sha256, shot.t
    sightings.add(Sighting(*where, 1, "crack", {}, 0.5, 0.5, True, True), b"heat")
    assert len(sightings.uncertain()) == 1
    with archive.database.write() as db:
        deletion.erase(db, "t")
    assert (len(sightings.uncertain()), len(sightings.alarms())) == (0, 1)
