"""Federated, pooled and local training of an image model, with intervals and loss curves.

    python benchmarks/image_arms.py DATA OUT ARM... [--plan FILE.toml] [--set KEY=VALUE]...

The arms are federated, no-se (federated, without the gates), pooled, one-site and local (every
site alone). Each is saved in OUT when it ends, so they can be run at different times.
"""

import argparse
import json
import resource
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binomtest

from spanwise_edge.learning.models.examples import Examples, SiteData
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.training.site_model import SiteModel
from spanwise_edge.learning.training.trainer import Descent, fit
from spanwise_lab.experiment import run
from spanwise_lab.experiment.outcome import Outcome
from spanwise_lab.experiment.plan import assignment, plan_from
from spanwise_lab.experiment.study import ExperimentCache


def measure(arm, source, options, out):
    options = options | ({"task.model.network": "resnet18"} if arm == "no-se" else {})
    plan, started = plan_from(source, options), time.process_time()
    with closing(ExperimentCache()) as cache:
        if "rounds" not in plan.model_fields_set:
            rounds = kind_of(run.task_of(plan, cache).model).recipe().rounds
            plan = plan.model_copy(update={"rounds": rounds})
        trial = run.assemble(plan, cache)
        study = trial.study
        items = [item for item in study.dataset.items if item.split == "test"]
        scorer = next(iter(study.sites.values()))
        for name, tensors, losses in models_of(arm, plan, trial):
            outputs = scorer.outputs(tensors, study.test)
            probabilities, truth = study.kind.by_case(outputs, study.test)
            assert len(truth) == len(items)
            result = {
                "right": (probabilities.argmax(1) == truth).tolist(),
                "normal": [item.label == study.dataset.normal for item in items],
                "groups": [item.group for item in items],
                "sites": [item.site for item in items],
                "losses": losses,
                "cpu_s": time.process_time() - started,
                "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
            }
            (out / f"{name}.json").write_text(json.dumps(result))
            started = time.process_time()


def models_of(arm, plan, trial):
    study = trial.study
    if arm in ("federated", "no-se"):
        run.federate(plan, trial.fleet, lambda number: print(arm, "round", number, flush=True))
        records = Outcome(study, trial.fleet, trial.learners).records()
        losses = [r["metrics"].get("loss") for r in sorted(records, key=lambda r: r["number"])]
        tensors = trial.fleet.state().layout.split(trial.fleet.latest().shared()[1])
        yield arm, tensors, [loss for loss in losses if loss is not None]
        return
    sites = list(study.sites.values())
    if arm == "pooled":
        data = SiteData(Examples.chain([site.data.train for site in sites]), Examples.join([]))
        sites = [SiteModel("pooled", study.task, study.kind, study.context.network, data)]
    for site in sites[:1] if arm == "one-site" else sites:
        site.load(study.context.start)
        parts, losses = (site.kind, site.network, site.data.train, site.recipe), []
        for number in range(plan.rounds):
            site.observe_statistics()
            losses.append(fit(Descent(*parts, site.seed(number)), number).loss)
        yield site.name, site.network.changing(), losses


def share(hits):
    """Return the share of hits, with its 95% Wilson interval."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.mean():.1%} ({low:.1%} to {high:.1%})"


def gap(other, federated):
    """Return the gap in points, with a 95% interval from resampling the test groups in pairs."""
    groups = np.unique(federated["groups"], return_inverse=True)[1]
    lead = np.bincount(groups, other["right"].astype(float) - federated["right"])
    sizes = np.bincount(groups)
    draws = np.random.default_rng(0).integers(len(sizes), size=(5000, len(sizes)))
    low, high = 100 * np.percentile(lead[draws].sum(1) / sizes[draws].sum(1), [2.5, 97.5])
    return f"{100 * lead.sum() / sizes.sum():+.1f} ({low:+.1f} to {high:+.1f})"


def report(out):
    arms = {
        path.stem: {key: np.array(value) for key, value in json.loads(path.read_text()).items()}
        for path in sorted(out.glob("*.json"))
    }
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "round", "ylabel": "training loss"})
    federated = arms.get("federated")
    for name, arm in arms.items():
        right, normal = arm["right"], arm["normal"]
        print(f"{name}: accuracy {share(right)}, recall {share(right[~normal])},", end=" ")
        print(f"false alarms {share(~right[normal])}, {arm['cpu_s'] / 60:.1f} CPU-minutes")
        if federated and arm is not federated:
            print(f"  against federated: {gap(arm, federated)} points")
        if federated and name in arm["sites"].tolist():
            others = arm["sites"] != name
            print(f"  at the other sites: {right[others].mean():.1%},", end=" ")
            print(f"where federated has {federated['right'][others].mean():.1%}")
        axes.plot(1 + np.arange(len(arm["losses"])), arm["losses"], label=name)
    axes.locator_params("x", integer=True)
    axes.legend()
    figure.savefig(out / "loss.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("arms", nargs="*")
    parser.add_argument("--plan", type=Path)
    parser.add_argument("--set", action="append", default=[], type=assignment)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for arm in given.arms:
        if arm not in ("federated", "no-se", "pooled", "one-site", "local"):
            parser.error(f"there is no arm {arm!r}")
        settings = dict(given.set) | {"data": given.data.resolve()}
        measure(arm, given.plan or given.data, settings, given.out)
    report(given.out)
