import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from spanwise.errors import BadInput
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks.task import Task
from spanwise.settings import parse
from spanwise.signals.files import read_record, write_csv
from spanwise.signals.types import Record
from spanwise_cli.commands.task import read_task
from spanwise_cli.main import app
from spanwise_edge.learning.models.examples import Case
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.onnx_export import run_onnx
from spanwise_edge.learning.predictor import Predictor
from spanwise_edge.learning.training.first_model import first_model
from support import grades, shaking
from support.command import spanwise_json
from support.pictures import photo


def model_file(folder, **model):
    settings = {"model": {"labels": ["a", "b"]} | model, "method": {"standardise": False}}
    first = first_model(parse(Task, {"name": "t"} | settings, "task"))
    (folder / "model").write_bytes(first.to_bytes())
    return folder / "model"


def test_a_folder_is_assessed_file_by_file_and_a_bad_file_is_named(tmp_path):
    model = model_file(tmp_path, kind="images", network="small-cnn", size_px=32)
    for n, name in enumerate(["east/1.jpg", "west/1.jpg", "west/2.jpg"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(photo(n, n)[: 900 if n == 2 else None])
    arguments = model, tmp_path / "east", tmp_path / "west", "-o", tmp_path / "out", "--json"
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
    code, found = result.exit_code, json.loads(result.stdout)
    assert code == 1 and [Path(each["file"]).name for each in found["refused"]] == ["2.jpg"]
    for each in found["predictions"]:
        assert each["scores"] == pytest.approx(Predictor(model).predict(each["file"]).scores, 1e-4)
    maps = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("out/*/*"))
    assert maps == ["out/east/1.jpg.heat.jpg", "out/west/1.jpg.heat.jpg"]


def test_a_vibration_model_and_its_export_agree_on_a_logger_file(tmp_path):
    model, file = (
        model_file(tmp_path, kind="vibration", window_s=4, hidden=8),
        tmp_path / "deck.csv",
    )
    samples = np.random.default_rng(0).normal(size=(1, 1200))
    write_csv(file, Record(0, 100, ("z",), ("m/s2",), samples))
    [said] = spanwise_json("predict", model, file)["predictions"]
    exported = Path(spanwise_json("model", "export", model)["file"]).read_bytes()
    windows = run_onnx(exported, Predictor(model).inputs(file))
    assert windows.mean(0) == pytest.approx(list(said["scores"].values()), abs=1e-5)
    assert said["scores"]["a"] != 0.5


def test_a_ready_task_is_named_or_built_on(tmp_path):
    assert read_task(Path("railway-intrusion"), recall=0.99).alarms.recall == 0.99
    file = tmp_path / "task.toml"
    file.write_text('ready = "lining-cracks"\nname = "east"\n[model]\ntrain = "later"')
    task = read_task(file)
    assert (task.name, task.model.train, task.model.normal) == ("east", "later", "no_crack")
    file.write_text('ready = "rust"')
    with pytest.raises(BadInput, match="choose from railway-intrusion"):
        read_task(file)


def test_a_served_response_model_gives_the_oscillators_motion(tmp_path):
    first = first_model(parse(Task, {"name": "t", "model": shaking.MODEL}, "task"))
    kind, model = kind_of(first.description.model), tmp_path / "model"
    kind.fit_reference([Case(n, None, str(n), "mast", partial(shaking.quake, n)) for n in range(4)])
    model.write_bytes(ModelFile(first.description, first.tensors | kind.private).to_bytes())
    new = shaking.quake(9, start=1.8e9)
    write_csv(
        tmp_path / "quake.csv", Record(new.start, 50, ("ground",), ("m/s2",), new.samples[:1])
    )
    arguments = model, tmp_path / "quake.csv", "--structure", "mast", "-o", tmp_path / "out"
    [said] = spanwise_json("predict", *arguments)["predictions"]
    assert said["peaks"] == {"roof": pytest.approx(np.abs(new.samples[1]).max(), rel=0.03)}
    written = read_record(Path(said["response"]))
    assert (written.start, written.units) == (new.start, ("m/s2",))
    assert written.samples[0] == pytest.approx(new.samples[1], abs=0.05)


def test_a_fused_model_takes_a_folder_as_one_event_and_says_what_it_lacked(tmp_path):
    model = model_file(tmp_path, **grades.MODEL)
    vibration, _ = grades.signs(1, 2, np.random.default_rng(0))
    seepage = Record(0, 1, ("seepage",), ("L/min",), np.array([[2.5, 2.5, 2.5]]))
    events = {"whole": (vibration, seepage), "dry": (vibration,)}
    for name, records in events.items():
        (tmp_path / name).mkdir()
        for n, record in enumerate(records):
            write_csv(tmp_path / name / f"{n}.csv", record)
    said = spanwise_json("predict", model, *(tmp_path / name for name in events))["predictions"]
    assert [each["missing"] for each in said] == [[], ["environment"]]
    for each, records in zip(said, events.values(), strict=True):
        assert each["scores"] == pytest.approx(Predictor(model).predict(records).scores, 1e-4)
    assert said[0]["scores"] != said[1]["scores"]


@pytest.mark.parametrize("option", [("--region", "0,0,1,0.5"), ("--out", "maps")])
def test_an_option_that_the_model_cannot_use_is_refused(tmp_path, option):
    with pytest.raises(BadInput, match=option[0]):
        spanwise_json("predict", model_file(tmp_path, **grades.MODEL), tmp_path, *option)


def test_a_photo_in_the_models_place_is_named(tmp_path):
    (tmp_path / "1.jpg").write_bytes(photo(0))
    with pytest.raises(BadInput, match=r"1\.jpg is not a model"):
        spanwise_json("predict", tmp_path / "1.jpg", tmp_path)
