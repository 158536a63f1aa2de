"""Runs `spanwise predict` on each file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from spanwise.errors import BadInput
from spanwise.federation.tasks.base import ModelSettings
from spanwise.signals import frames
from spanwise.signals.files import Options, formats, read_record, write_csv
from spanwise.signals.types import Record
from spanwise_cli.output import progress, table
from spanwise_edge.cameras import sightings
from spanwise_edge.learning.models.images.kind import ImagePrediction
from spanwise_edge.learning.models.images.tiling import FrameRegion
from spanwise_edge.learning.models.kind import Coverage
from spanwise_edge.learning.models.response.events import peaks
from spanwise_edge.learning.models.response.kind import ResponsePrediction
from spanwise_edge.learning.predictor import Predictor

Result = dict[str, Any]
_BATCH_ROWS = 16
_PICTURE_PX = 1920
_NOT_DATA = ("manifest.csv", ".heat.jpg", ".response.csv")


@dataclass(frozen=True)
class _Read:
    path: Path
    name: Path
    """Its place under `out`."""
    value: Any
    inputs: Any


@dataclass(frozen=True)
class PredictionRun:
    predictor: Predictor
    options: Options
    structure: str
    region: frames.Box
    out: Path | None

    def __post_init__(self) -> None:
        kind = self.predictor.description.model.kind
        if self.region != frames.WHOLE and self.predictor.description.model.takes_records:
            raise BadInput(f"--region is for a model of images, and this one is {kind!r}")
        if self.out and not self.predictor.kind.has_output_files:
            raise BadInput(f"a {kind} model has no heat maps or responses for --out: use --json")

    def over(self, paths: Sequence[Path]) -> Iterator[Result]:
        model = self.predictor.description.model
        batch: list[_Read] = []
        for path, name in _cases(paths, model):
            try:
                value = self._read(path, model)
                batch.append(_Read(path, name, value, self.predictor.inputs(value, self.structure)))
            except BadInput as error:
                yield _refusal(path, error)
            if model.takes_records or sum(len(read.inputs) for read in batch) >= _BATCH_ROWS:
                yield from self._answers(batch)
                batch = []
        yield from self._answers(batch)

    def _read(self, path: Path, model: ModelSettings) -> Any:
        if path.is_dir():
            return tuple(self._read(file, model) for file in _within(path, model))
        if not model.takes_records:
            return FrameRegion(frames.read_frame(path), self.region)
        if model.multimodal and path.suffix.lower() in frames.SUFFIXES:
            return frames.read_frame(path)
        return read_record(path, options=self.options, notify=progress)

    def _answers(self, batch: list[_Read]) -> Iterator[Result]:
        outputs = self.predictor.outputs([read.inputs for read in batch]) if batch else []
        for read, rows in zip(batch, outputs, strict=True):
            try:
                yield {"file": _shown(read.path)} | self._result(read, rows)
            except BadInput as error:
                yield _refusal(read.path, error)

    def _result(self, read: _Read, rows: Any) -> Result:
        kind = self.predictor.kind
        answer = kind.answer(rows)
        if isinstance(answer, ResponsePrediction):
            return self._response(read, answer.response)
        result = {"label": answer.label, "scores": answer.scores}
        if isinstance(coverage := kind.attach_reference(read.value, self.structure), Coverage):
            result["missing"] = coverage.missing
        return result | (self._tiles(read, answer) if isinstance(answer, ImagePrediction) else {})

    def _tiles(self, read: _Read, answer: ImagePrediction) -> Result:
        result: Result = {"tiles": len(answer.tiles), "worst_tile": max(answer.tiles)}
        if self.out:
            normal = getattr(self.predictor.kind, "normal", None)
            label = max(answer.scores.keys() - {normal}, key=answer.scores.__getitem__)
            heat = sightings.heat_png(self.predictor.heat_map(read.value, answer, label))
            file = _place(self.out, read, "heat.jpg")
            file.write_bytes(sightings.picture(read.value.frame.data, _PICTURE_PX, heat))
            result["heat_map"] = _shown(file)
        return result

    def _response(self, read: _Read, response: Record) -> Result:
        samples = response.samples[:, : round(read.value.duration_s * response.rate_hz)]
        result: Result = {
            "peaks": dict(zip(response.channels, peaks(samples).tolist(), strict=True)),
            "units": dict(zip(response.channels, response.units, strict=True)),
        }
        if self.out:
            file = _place(self.out, read, "response.csv")
            write_csv(file, replace(response, start=read.value.start, samples=samples))
            result["response"] = _shown(file)
        return result


def parse_region(text: str | None) -> frames.Box:
    try:
        return TypeAdapter(frames.Region).validate_python(text.split(",")) if text else frames.WHOLE
    except ValueError:
        raise BadInput("--region is left,top,right,bottom in shares, such as 0,0.5,1,1") from None


def summary(results: Sequence[Result]) -> str:
    if results and "peaks" in results[0]:
        rows = [[r["file"], *(f"{peak:.4g}" for peak in r["peaks"].values())] for r in results]
        titles = [f"peak of {name} ({unit})" for name, unit in results[0]["units"].items()]
        return table(["file", *titles], rows)
    rows = [[r["file"], r["label"], f"{r['scores'][r['label']]:.3f}"] for r in results]
    if any(r.get("missing") for r in results):
        rows = [[*row, ", ".join(r["missing"])] for row, r in zip(rows, results, strict=True)]
        return table(["file", "label", "probability", "judged without"], rows)
    return table(["file", "label", "probability"], rows)


def _cases(paths: Sequence[Path], model: ModelSettings) -> Iterator[tuple[Path, Path]]:
    """Yield each file, and its path below the folder that holds them all.

    To a fused model, a folder is one event, and is yielded whole.
    """
    top = os.path.commonpath([(p if p.is_dir() else p.parent).resolve() for p in paths])
    for path in paths:
        base = path if path.is_dir() else path.parent
        for file in _within(path, model) if path.is_dir() and not model.multimodal else [path]:
            yield file, base.resolve().relative_to(top) / file.relative_to(base)


def _within(folder: Path, model: ModelSettings) -> list[Path]:
    suffixes = set(formats.SUFFIXES if model.takes_records else frames.SUFFIXES)
    suffixes.update(frames.SUFFIXES if model.multimodal else ())
    found = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.name.endswith(_NOT_DATA)
        and file.is_file()
    ]
    if not found:
        raise BadInput(f"{folder} has no file that ends in {', '.join(sorted(suffixes))}")
    return found


def _place(out: Path, read: _Read, ending: str) -> Path:
    file = out / f"{read.name}.{ending}"
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _refusal(path: Path, error: BadInput) -> Result:
    return {"file": _shown(path), "error": str(error).removeprefix(f"{path}: ")}


def _shown(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
