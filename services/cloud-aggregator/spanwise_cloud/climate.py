"""How the fleet's frequencies follow temperature. The spread goes down with the mean, since a
mean alone would mislead a structure that is unlike the rest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from spanwise.federation import bulletins, reports
from spanwise.federation.report_types import ClimateReport
from spanwise.node.loops import Loop
from spanwise.node.store.database import Database

FEWEST_STRUCTURES = 5
_EVERY_S = 600
_MOST_TERMS = 32


def _is_plausible(report: ClimateReport) -> bool:
    terms = report.terms.values()
    return len(terms) <= _MOST_TERMS and all(abs(t.mean) <= 1 and 0 < t.spread <= 1 for t in terms)


def pool(bodies: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return each term's mean, and the spread within which one more structure should fall."""
    by_term = defaultdict(list)
    for body in bodies:
        if (report := ClimateReport.read(body)) and _is_plausible(report):
            for name, term in report.terms.items():
                by_term[name].append((term.mean, term.spread))
    terms = {}
    for name, rows in sorted(by_term.items(), key=lambda item: -len(item[1]))[:_MOST_TERMS]:
        if (count := len(rows)) >= FEWEST_STRUCTURES:
            means, spreads = np.array(rows).T
            centre, within = np.median(means), np.median(spreads)
            # An odd structure widens the spread, but cannot drag the mean far.
            reach = 6 * max(np.median(np.abs(means - centre)), within)
            means = np.clip(means, centre - reach, centre + reach)
            between = means.var(ddof=1) * (1 + 1 / count) * (count - 1) / (count - 3)  # Student's t
            terms[name] = {
                "mean": float(f"{means.mean():.3g}"),
                "spread": float(f"{math.sqrt(between + within**2):.3g}"),
                "structures": count,
            }
    return {"terms": terms}


def publish(database: Database) -> None:
    with database.read() as db:
        pooled = pool(report.body for report in reports.latest(db, ClimateReport.KIND))
        if pooled == (bulletins.get(db, ClimateReport.KIND) or {"terms": {}}):
            return
    with database.write() as db:
        bulletins.post(db, ClimateReport.KIND, pooled)


def publishing(database: Database) -> Loop:
    def step() -> float:
        publish(database)
        return _EVERY_S

    return Loop("climate", step)
