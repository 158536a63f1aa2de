"""Reads the time records among a universal file's data sets 58 and 58b, through pyuff."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyuff

from spanwise.signals.files.block import Block, distinct, even_blocks
from spanwise.signals.files.clock import usual_rate
from spanwise.signals.files.source import NONE, Source
from spanwise.signals.files.stamps import moment

TIME_AXIS = 17
TIME_RESPONSE = 1


def blocks(source: Source) -> Iterator[Block]:
    sets = _functions(source)
    records = [function for function in sets if _is_time_record(function)]
    if not sets:
        raise source.error("it holds no whole data set 58")
    if not records:
        raise source.error("it holds spectra or other functions, and no time record")
    if len(records) < len(sets):
        source.notice(f"{len(sets) - len(records)} sets that are not time records are left out")
    for name, record in zip(distinct([_name(r) for r in records]), records, strict=True):
        start = moment(record["id3"], source, "dmy")
        origin, dated = start or 0.0, start is not None
        unit = record["ordinate_axis_units_lab"].strip().replace("NONE", "")
        samples = np.array(record["data"], dtype=np.float64)[None, : record["num_pts"]]
        if samples.size < record["num_pts"]:
            source.notice(f"{name!r} is cut short: {samples.size} of {record['num_pts']} survive")
        if record["abscissa_spacing"] or source.options.time_column == NONE:
            rate_hz = source.rate(1 / record["abscissa_inc"] if record["abscissa_inc"] else None)
            origin += record["abscissa_min"]
            yield from even_blocks(origin, dated, rate_hz, [name], [unit], samples)
        else:
            rate_hz = source.rate(usual_rate(record["x"]))
            yield Block(origin + record["x"], dated, rate_hz, (name,), (unit,), samples)


def _functions(source: Source) -> list[dict[str, Any]]:
    content = source.path.read_bytes().rstrip()
    if not content.endswith(b"    -1"):
        source.notice("it is cut short: its last set is left out")
    with TemporaryDirectory() as folder:
        copy = Path(folder, "copy.uff")  # pyuff drops a last set that no line end follows
        copy.write_bytes(content + b"\n")
        file = pyuff.UFF(str(copy))
        return [file.read_sets(i) for i, kind in enumerate(file.get_set_types()) if kind == 58]


def _is_time_record(function: dict[str, Any]) -> bool:
    kind, axis = function["func_type"], function["abscissa_spec_data_type"]
    timed = kind == TIME_RESPONSE or (kind == 0 and axis == TIME_AXIS)
    return timed and not np.iscomplexobj(function["data"])


def _name(function: dict[str, Any]) -> str:
    for key in ("id1", "rsp_ent_name"):
        if function[key].strip() not in ("", "NONE"):
            return str(function[key].strip())
    return f"node {function['rsp_node']} direction {function['rsp_dir']}"
