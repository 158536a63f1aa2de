from contextlib import closing

import pytest
import sqlalchemy as sa

from spanwise.federation import versions
from spanwise.federation.tasks.merge import DAY_S
from spanwise.node.store.database import Database
from spanwise_cloud import registry
from spanwise_cloud.pages import history
from spanwise_cloud.pages.history import tones
from spanwise_cloud.reported import everything
from support.fleet import play, tensor_fleet
from support.reporting import report, structure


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
    assert db.scalar(sa.select(sa.func.count()).select_from(tones)) == 3


def test_a_retired_structure_leaves_the_trends(db):
    live(db, 0.5, "alarm")
    report(db, "north", "structure", "桥", {"retired": True}, 1.4 * DAY_S)
    live(db, 1.5)
    live(db, 3.4)
    live(db, 4.5, "good")
    assert worst(db, range(6)) == "AA--gg"


def test_days_on_which_the_cloud_was_down_are_not_good(db):
    live(db, 0.5, "good")
    live(db, 5.5, "good")
    live(db, 6.5, "good")
    assert worst(db, range(7)) == "gg????g"


def test_old_changes_are_forgotten_but_not_the_grade_that_they_left(db):
    for day, grade in [(0, "good"), (1, "watch"), (2, "warning"), (3000, "warning")]:
        live(db, day, grade)
    assert list(db.scalars(sa.select(tones.c.day))) == [2]
    assert worst(db, range(2999, 3001)) == "WW"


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
