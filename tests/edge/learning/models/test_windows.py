"""The manual's own network, on gauges and on vibration."""

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.federation.tasks.defaults import for_new_task
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay
from spanwise.signals.types import Record
from spanwise.signals.values import Label
from spanwise_edge.archive import Archive
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.worker import ArchiveSource
from spanwise_edge.schema import open_database
from spanwise_lab.experiment.fleet import DEADLINE_S
from support.plug_ins import BEARING_TASK, DAY_S, bearing_day, install_bearing
from support.ringing import learning_fleet, rounds
from support.sensors import T0, block, reading, tone


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    install_bearing(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def archive():
    return Archive(open_database(None))


def task_of(**settings):
    return Task.model_validate(overlay(BEARING_TASK, settings))


def windows(kind, archive, items):
    return [kind.inputs(each.value) for each in kind.subjects(archive, archive.add(items))]


def label(archive, structure, start, name):
    with archive.database.write() as db:
        about = Label(task="bearing", label=name, start=start, end=start + DAY_S)
        archive.add_label(db, structure, about)


def test_gauges_come_in_the_tasks_order_and_units_once_a_window(archive):
    kind, day = kind_of(task_of().model), bearing_day("bridge", T0, "sliding")
    assert windows(kind, archive, day[:20]) == []
    [[window]] = windows(kind, archive, day[20:])
    air, joint_m = np.array([item.value.value for item in day]).reshape(24, 2).T
    assert window.numpy() == pytest.approx(np.stack([1000 * joint_m, air]), rel=1e-5)
    assert windows(kind, archive, bearing_day("bridge", T0 + DAY_S, "seized")[:20]) == []


def test_vibration_is_resampled_beside_a_gauge(archive):
    channels = [{"name": "deck/z", "unit": "g"}, {"name": "air", "unit": "degC"}]
    kind = kind_of(task_of(model={"channels": channels, "window_s": 4, "samples": 80}).model)
    items = [block(0, tone(1, 4)), *(reading(n / 10, 7) for n in range(42))]
    [[window]] = windows(kind, archive, items)
    assert 9.80665 * window[0, 20:60].numpy() == pytest.approx(tone(1, 4, 20)[20:60], abs=0.01)
    assert window[1].numpy() == pytest.approx(7)


def test_a_window_with_a_long_gap_is_refused_by_its_channel(archive):
    day = bearing_day("bridge", T0, "sliding")
    with pytest.raises(BadInput, match="10% of joint is missing"):
        windows(kind_of(task_of().model), archive, day[:10] + day[10:30:2] + day[30:])


def test_a_file_whose_column_has_another_name_is_refused_by_that_name():
    record = Record(T0, 1 / 3600, ("gap", "air"), ("mm", "degC"), np.ones((2, 24)))
    with pytest.raises(BadInput, match="no channel named joint, only gap, air"):
        kind_of(task_of().model).inputs(record)


def test_readings_that_come_after_their_label_are_news(archive):
    kind = kind_of(task_of().model)
    label(archive, "bridge", T0, "seized")
    before = kind.revision(archive, "bearing")
    archive.add(bearing_day("bridge", T0, "seized") + bearing_day("bridge", T0 + DAY_S, "seized"))
    assert kind.revision(archive, "bearing") != before


@pytest.mark.parametrize("model", [{}, {"kind": "images", "network": "mine"}])
@pytest.mark.parametrize("method", [{"align": "mmd"}, {"personal": "head"}])
def test_methods_that_need_an_encoder_are_refused(model, method):
    model = model | {"labels": ["a", "b"]} if model else BEARING_TASK["model"]
    with pytest.raises(BadInput, match="needs a built-in network"):
        for_new_task(Task.model_validate({"name": "t", "model": model, "method": method}))


def test_a_stored_task_with_align_opens_and_says_why_it_has_no_model():
    with pytest.raises(BadInput, match="needs a built-in network"):
        first_model(task_of(method={"align": "mmd"}))


@pytest.mark.parametrize(
    "settings",
    [
        {"secure": {"scheme": "masks"}},
        {"privacy": {"epsilon": 50, "rounds": 4}, "training": {"lr": 0.05}},
    ],
    ids=["masks", "privacy"],
)
def test_a_fleet_trains_it(settings):
    def source(node):
        archive = Archive(node.database)
        for day, state in enumerate(["sliding", "seized"] * 30):
            archive.add(bearing_day(node.name, T0 + day * DAY_S, state))
            label(archive, node.name, T0 + day * DAY_S, state)
        return ArchiveSource(archive, kind_of(task.model), "bearing")

    eager = {"training": {"min_interval_s": 0}, "merge": {"deadline_s": DEADLINE_S}}
    task = task_of(**overlay(eager, settings))
    fleet = learning_fleet(task, dict.fromkeys("abc", source), regions=1)
    predictor, archive = Predictor(rounds(fleet, 4)), Archive(open_database(None))
    for day, state in enumerate(["sliding", "seized"] * 3, 100):
        arrived = archive.add(bearing_day("new", T0 + day * DAY_S, state))
        [subject] = predictor.kind.subjects(archive, arrived)
        assert predictor.predict(subject.value).label == state
