import io
import threading

from PIL import Image

from spanwise.federation import deletion
from spanwise.federation.tasks.task import Task
from spanwise.node.store import state
from spanwise.settings import parse
from spanwise.signals.types import Frame, Measurement
from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.learning import served
from spanwise_edge.learning.inference.assessor import Assessor
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.process import PROBLEMS
from spanwise_edge.learning.training.worker import Worker
from spanwise_lab.experiment.fleet import Fleet
from support.sensors import T0

MODEL = {"kind": "images", "network": "small-cnn", "labels": ["sound", "crack"], "size_px": 32}


def test_a_model_is_loaded_and_run_before_its_first_frame_and_follows_new_versions(monkeypatch):
    task = parse(Task, {"name": "lining", "model": MODEL}, "test")
    first, warmed, told = first_model(task), threading.Event(), []
    archive = Archive(Fleet(task, first, ["gateway"], 0).gateways[0].database)
    predict = Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda *given: (predict(*given), warmed.set())[0])
    data = io.BytesIO()
    Image.linear_gradient("L").save(data, "PNG")

    def serve(version):
        with archive.database.write() as db:
            served.replace(db, "lining", served.Served(version=version), first.tensors)

    with Assessor(archive, [told.append], Incidents("g", IncidentSettings(), archive)) as assessor:
        serve(1)
        assert warmed.wait(60)
        for version in (1, 2):
            serve(version)
            assessor([Measurement("tube", "camera", Frame(T0, data.getvalue()))])
    assert [said.version for said in told] == [1, 2]


def test_a_deleted_tasks_networks_and_problems_are_let_go():
    task = parse(Task, {"name": "lining", "model": MODEL}, "test")
    first = first_model(task)
    archive = Archive(Fleet(task, first, ["gateway"], 0).gateways[0].database)
    worker = Worker("gateway", archive)
    assessor = Assessor(archive, [], Incidents("g", IncidentSettings(), archive))
    with archive.database.write() as db:
        served.replace(db, "lining", served.Served(version=1), first.tensors)
    worker.step()
    assessor._load()
    assert worker._learners and assessor.models._loaded
    with archive.database.write() as db:
        deletion.erase(db, "lining")
        state.put(db, PROBLEMS, {"lining": "its last trouble"})
    worker.step()
    assessor._load()
    with archive.database.read() as db:
        assert not (worker._learners or assessor.models._loaded or state.get(db, PROBLEMS))
