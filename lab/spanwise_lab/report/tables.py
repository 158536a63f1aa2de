"""A result as tables, and as a few lines for a terminal. A table's row maps names to values."""

import statistics
from collections.abc import Callable
from typing import Any

from spanwise_lab.result import ARMS, Result, headline, measure, text_of

Table = list[dict[str, Any]]


def arms(result: Result) -> Table:
    return [{"model": arm} | _numbers(result[arm]) for arm in ARMS if result.get(arm)]


def sites(result: Result) -> Table:
    return [{"site": name} | row for name, row in result["per_site"].items()]


def confusion(result: Result) -> Table:
    counts = (result.get("federated") or {}).get("confusion", ())
    return [
        {"true label": label}
        | {f"called {called}": n for called, n in zip(result["labels"], row, strict=True)}
        for label, row in zip(result["labels"], counts, strict=False)
    ]


def runs(result: Result) -> Table:
    return [
        {key: text_of(value) for key, value in run["setting"].items()}
        | {"seed": run["seed"]}
        | {arm: headline(run[arm]) for arm in ARMS}
        | {key: run[key] for key in ("bytes_up", "bytes_down", "epsilon")}
        for run in result.get("runs", ())
    ]


def settings(result: Result) -> Table:
    """Return each setting's mean over seeds, with the federated figure's standard deviation."""
    rows = []
    for mean, group in zip(result.get("means", ()), by_setting(result), strict=True):
        values = [headline(run["federated"]) for run in group]
        rows.append(
            {key: text_of(value) for key, value in mean["setting"].items()}
            | {"measure": measure(mean["federated"]), "federated": headline(mean["federated"])}
            | {"±": statistics.stdev(values) if len(values) > 1 else None}
            | {arm: headline(mean[arm]) for arm in ARMS[1:]}
            | {"bytes_up": round(mean["bytes_up"]), "epsilon": mean["epsilon"]}
        )
    return rows


def by_setting(result: Result) -> list[list[Result]]:
    every, seeds = result.get("runs", []), result.get("seeds", 1)
    return [every[start : start + seeds] for start in range(0, len(every), seeds)]


def every_table(result: Result) -> dict[str, Table]:
    found = {
        "models": arms(result),
        "settings": settings(result),
        "runs": runs(result),
        "sites": sites(result),
        "newcomers": result.get("newcomers", []),
        "confusion": confusion(result),
        "history": result.get("history", []),
    }
    return {name: rows for name, rows in found.items() if rows}


def columns(rows: Table) -> list[str]:
    """Return the names of the columns that hold any value."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) is not None for row in rows)]


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e4 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _numbers(figures: dict[str, Any]) -> dict[str, float]:
    flat = {name: value for name, value in figures.items() if isinstance(value, float)}
    return flat | {f"without {name}": value for name, value in figures.get("without", {}).items()}


def caption(result: Result) -> str:
    parts = [f"{len(result['sites'])} sites", f"{result['rounds']} rounds"]
    if result.get("simulated"):
        parts.append("simulated data")
    parts.append(f"{result['split']} split" if "split" in result else "the sites' held-out data")
    if result.get("seeds", 1) > 1:
        parts.append(f"mean of {result['seeds']} seeds")
    return ", ".join(parts)


def remarks(result: Result) -> list[str]:
    """Return the findings that are stated in words below the tables."""
    lines = []
    every = [row for run in result.get("runs", [result]) for row in run["per_site"].values()]
    if gains := [row["gain"] for row in every if row.get("gain") is not None]:
        lines.append(
            f"gain from joining: {min(gains):+.3f} to {max(gains):+.3f}; "
            f"{sum(gain < 0 for gain in gains)} of {len(gains)} site results are worse than alone"
        )
    if result.get("bytes_up") is not None:
        lines.append(f"{result['bytes_up']:,.0f} bytes up, {result['bytes_down']:,.0f} down")
    if result.get("epsilon") is not None:
        lines.append(f"privacy spent: ε = {result['epsilon']:.3g}, δ = {result['delta']:g}")
    if result.get("attackers"):
        lines.append(f"attackers: {', '.join(result['attackers'])}")
    if result.get("suspects"):
        lines.append(f"suspects: {', '.join(result['suspects'])}")
    return lines


def summary(result: Result, align: Callable[[list[str], list[list[str]]], str]) -> str:
    """Return a result as text for a terminal. `align` lays out a header and its rows."""
    is_swept = len(result.get("means", ())) > 1
    shown = [settings(result) if is_swept else arms(result), result.get("newcomers")]
    if "r2" in (result.get("federated") or {}) and not is_swept:
        names = ("site", "federated", "served", "local", "pooled")
        shown.append([{name: row[name] for name in names} for row in sites(result)])
    lines = [
        f"{result['task']}: {caption(result)}",
        *(align(*_cells(rows)) for rows in shown if rows),
    ]
    lines += [] if is_swept else remarks(result)
    return "\n".join(lines + ([f"report: {result['report']}"] if "report" in result else []))


def _cells(rows: Table) -> tuple[list[str], list[list[str]]]:
    names = columns(rows)
    return names, [[cell(row.get(name)) for name in names] for row in rows]
