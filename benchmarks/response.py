"""How a federated response model's warnings fare on a data set's test records, and what it costs.

python benchmarks/response.py DATA_SET
"""

import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from spanwise_edge.learning.inference.events.forecast import Forecast
from spanwise_edge.learning.models.network import outputs_of
from spanwise_edge.learning.models.response.events import from_rest, misfit, peaks
from spanwise_lab.experiment.partition import cases_of, partition_test_split
from spanwise_lab.experiment.plan import plan_from
from spanwise_lab.experiment.run import assemble, federate
from spanwise_lab.experiment.study import ExperimentCache


def judged(study, tensors, case):
    """Return one test record's figures, for the first output."""
    kind, network, record = study.kind, study.context.network, case.read()
    network.assign(tensors)
    began = time.process_time()
    outputs = outputs_of(network, kind.inputs(kind.attach_reference(record, case.structure)))
    cost_s, drive = time.process_time() - began, kind.drive(record)
    response = kind.answer(outputs).response.samples[:, : drive.shape[1]]
    forecast = Forecast(kind.settings, 0, kind.history(case.structure), drive, response)
    measured = from_rest(record, kind.settings.outputs, kind.settings.rate_hz)
    found, usual, peak = misfit(measured, response)[0], forecast.usual_misfit(), peaks(measured)[0]
    said = next(iter(forecast.describe()["outputs"].values()))
    low, high = said["peak_range"] or (np.nan, np.nan)
    return {
        "R²": 1 - found**2,
        "peak error": abs(said["peak"] / peak - 1),
        "ms": 1000 * cost_s,
        "in peak_range": low <= peak <= high if said["peak_range"] else np.nan,
        "departs": np.nan if usual is None else found > usual[0],
        "beyond training": bool(forecast.beyond_training()),
    }


def main(folder):
    plan = plan_from(Path(folder), {})
    with closing(ExperimentCache()) as cache:
        trial = assemble(plan, cache)
        federate(plan, trial.fleet)
    study, fleet = trial.study, trial.fleet
    shared = fleet.state().layout.split(fleet.latest().shared()[1])
    heads = {g.name: trial.learners[g.name].head(fleet.state(g.database)) for g in fleet.gateways}
    cases = [
        (site, case)
        for site, items in partition_test_split(study.dataset, study.site_items).items()
        for case in cases_of(study.dataset, items, site)
    ]
    untrained = [judged(study, study.context.start, case)["R²"] for _, case in cases]
    print(f"median R² of the linear path alone: {np.median(untrained):.3f}")
    rows = [judged(study, shared | heads[site], case) for site, case in cases]
    for name in ("R²", "peak error", "ms"):
        print(f"median {name}: {np.median([row[name] for row in rows]):.3f}")
    for name in ("in peak_range", "departs", "beyond training"):
        values = np.array([row[name] for row in rows], float)
        print(f"{name}: {np.nansum(values):.0f} of {np.isfinite(values).sum()}")


if __name__ == "__main__":
    main(sys.argv[1])
