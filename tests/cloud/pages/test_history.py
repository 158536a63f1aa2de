from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command

from spanwise.durations import DAY_S
from spanwise.federation import versions
from spanwise.node.store.database import Database
from spanwise.node.store.schema import alembic_config
from spanwise_cloud import registry
from spanwise_cloud.pages import history
from spanwise_cloud.pages.history import tones
from spanwise_cloud.reported import everything
from support.fleet import play, tensor_fleet
from support.reporting import incident, report, structure


@pytest.fixture
def db(database_url):
    with closing(Database(database_url)) as database, database.write() as db:
        yield db


def live(db, day, grade=None):
    if grade:
        structure(db, "north", "桥", day * DAY_S, grade=grade)
    history.note(db, day * DAY_S)


def worst(db, days, sees=everything):
    counts = history.tone_counts(db, sees, days)
    return "".join("AWw?g"[day.argmax()] if day.any() else "-" for day in counts.T)


def test_a_day_keeps_its_worst_grade_and_silence_is_not_good(db):
    for day, grade in [(1.5, "good"), (2.2, "alarm"), (2.4, "watch"), (2.6, "good")]:
        live(db, day, grade)
    for day in (3.5, 4.5, 5.5, 6.5):
        if day < 5:
            report(db, "north", "status", "node", {}, day * DAY_S)
        live(db, day)
    assert worst(db, range(7)) == "-gAgg??"
    assert worst(db, range(3, 5)) == "gg"
    assert worst(db, range(7), lambda origin: origin == "south") == "-------"
    assert (worst(db, range(2)), worst(db, range(-3, 0))) == ("-g", "---")


def test_a_retired_structure_leaves_the_trends(db):
    live(db, 0.5, "alarm")
    report(db, "north", "structure", "桥", {"retired": True}, 1.4 * DAY_S)
    live(db, 1.5)
    live(db, 3.4)
    live(db, 4.5, "good")
    assert worst(db, range(6)) == "AA--gg"


def test_today_counts_as_many_structures_as_the_fleet_has_after_one_is_retired(db):
    structure(db, "north", "spare", 0.1 * DAY_S, "learning", None)
    live(db, 0.1, "good")
    report(db, "north", "structure", "spare", {"retired": True}, 0.2 * DAY_S)
    live(db, 0.3)
    assert history.tone_counts(db, everything, range(1)).sum() == 1


def test_each_incident_counts_once_on_its_day_for_those_who_may_see_it(db):
    for key, (origin, day, kind) in enumerate(
        [("north", 1.5, "structure"), ("north", 2.9, "sensor"), ("south", 3, "structure")] * 2
    ):
        incident(db, origin, "桥", str(key), day * DAY_S, kind=kind)
        live(db, 4)
    report(db, "north", "incident", "odd", {"opened": "once"}, 0)
    live(db, 4)

    def counts(sees, edges):
        found = history.incident_counts(db, sees, np.array(edges))
        return [found[kind].tolist() for kind in ("structure", "sensor", "system")]

    assert counts(everything, [0, 2, 4]) == [[2, 2], [0, 2], [1, 0]]
    assert counts(everything, [2, 3]) == [[0], [2], [0]]
    assert counts("south".__eq__, [0, 2, 4]) == [[0, 2], [0, 0], [0, 0]]


def test_the_grades_that_the_first_release_stored_are_kept(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/old.db")
    with engine.begin() as db:
        command.upgrade(alembic_config(db), "node_1")
        rows = [(1, "unknown", "good"), (4, "alarm", "watch"), (6, "watch", "retired")]
        db.exec_driver_sql("INSERT INTO structure_tones VALUES ('north', '桥', ?, ?, ?)", rows)
    engine.dispose()
    with closing(Database(tmp_path / "old.db")) as database, database.read() as db:
        assert worst(db, range(8)) == "-?ggAww-"


def test_days_on_which_the_cloud_was_down_are_not_good(db):
    live(db, 0.5, "good")
    live(db, 5.5, "good")
    live(db, 6.5, "good")
    assert worst(db, range(7)) == "gg????g"


def test_old_changes_are_forgotten_but_not_the_grade_that_they_left(db):
    for day, grade in [(0, "good"), (1, "watch"), (2, "warning"), (3000, "warning")]:
        live(db, day, grade)
    live(db, 3001, "alarm")
    assert len(db.scalar(sa.select(tones.c.worst))) == history.KEPT_DAYS
    assert worst(db, range(2999, 3002)) == "WWA"


def test_accuracy_outlives_pruning_and_follows_a_rollback():
    fleet = tensor_fleet("a")
    for number, score in [(1, 0.9), (2, 0.6)]:
        play(fleet, {"a": (1, 1)})
        with fleet.cloud.database.write() as db:
            row = versions.find(db, "t", "cloud", number)
            versions.annotate(db, "t", row, {"gate": {"score": score, "scores": {"a": score}}})
            history.note(db, number * DAY_S)
    with fleet.cloud.database.write() as db:
        registry.roll_back(db, "t", "1", "ann", 3 * DAY_S)
        history.note(db, 3 * DAY_S)
        registry.prune(db, "t", 0, "ann")
        assert history.daily_scores(db, 0) == {"t": [(1, 0.9), (2, 0.6), (3, 0.9)]}
