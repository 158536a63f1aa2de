"""Writes a report: a page that needs no other file, and its plots, tables and result beside it."""

import base64
import csv
import json
import warnings
from html import escape
from pathlib import Path
from typing import Any

import matplotlib

from spanwise_lab.report import tables
from spanwise_lab.report.plots import PLOTS
from spanwise_lab.result import Result, describe

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }
img { max-width: 100% }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .2em .7em; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left }
summary { cursor: pointer; margin: .5em 0 }
"""
_MEANINGS = (
    "Federated is the fleet's latest model. Served is what each site would choose on its own "
    "held-out data. Local is each site alone, and pooled has every site's data in one place."
)
_OPEN_TABLES = ("models", "settings")
_PLOT_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def write(result: Result, folder: Path) -> Path:
    """Write a result's report into a folder, and return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    found = tables.every_table(result)
    for name, rows in found.items():
        _write_csv(folder / f"{name}.csv", rows)
    (folder / "result.json").write_text(json.dumps(result, indent=1), encoding="utf-8")
    title = escape(result["task"])
    notes = [tables.caption(result), *tables.remarks(result), *_scope(result)]
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f"<style>{_STYLE}</style><h1>{title}</h1>",
        *(f"<p>{escape(note)}</p>" for note in notes),
        *(_table(found.pop(name)) for name in _OPEN_TABLES if name in found),
        *_plots(result, folder),
        "<h2>Tables</h2>",
        *(_folded(name, _table(rows)) for name, rows in found.items()),
        _folded("task", f"<pre>{escape(json.dumps(result['settings'], indent=1))}</pre>"),
    ]
    page = folder / "index.html"
    page.write_text("\n".join(parts), encoding="utf-8")
    return page


def _scope(result: Result) -> list[str]:
    notes = [_MEANINGS] if result.get("local") else []
    if len(result.get("runs", ())) > 1:
        first = describe(result["setting"] | {"seed": result["seed"]})
        notes.append(f"What is shown for each site comes from the first run: {first}.")
    return notes


def _plots(result: Result, folder: Path) -> list[str]:
    parts = []
    with matplotlib.rc_context(_PLOT_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the name in full
        for name, (title, draw) in PLOTS.items():
            if figure := draw(result):
                path = folder / f"{name}.png"
                figure.savefig(path)
                image = base64.b64encode(path.read_bytes()).decode()
                source = f"data:image/png;base64,{image}"
                parts.append(f'<h2>{escape(title)}</h2><img alt="{escape(title)}" src="{source}">')
    return parts


def _table(rows: tables.Table) -> str:
    names = tables.columns(rows)
    lines = ["".join(f"<th>{escape(name)}</th>" for name in names)]
    lines += ["".join(f"<td>{escape(tables.cell(r.get(n)))}</td>" for n in names) for r in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _folded(name: str, html: str) -> str:
    return f"<details><summary>{name}</summary>{html}</details>"


def _write_csv(path: Path, rows: tables.Table) -> None:
    names = tables.columns(rows)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        cells: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
        csv.writer(file).writerows([_as_text(cell) for cell in line] for line in cells)


def _as_text(cell: Any) -> Any:
    """Return a cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell
