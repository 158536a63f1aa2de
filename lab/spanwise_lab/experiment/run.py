"""Runs an experiment, over its seeds and swept settings."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from spanwise.errors import BadInput
from spanwise.federation.layout import MEAN, digest
from spanwise.federation.model_file import ModelFile
from spanwise.federation.tasks.task import Task
from spanwise.settings import overlay
from spanwise_edge.learning.models.kinds import kind_of
from spanwise_edge.learning.models.network import HEAD
from spanwise_edge.learning.training.first_model import first_model
from spanwise_edge.learning.training.learner import Learner
from spanwise_lab.experiment import attacks
from spanwise_lab.experiment.fleet import DEADLINE_S, Fleet, regions_for
from spanwise_lab.experiment.outcome import Outcome, score_newcomers
from spanwise_lab.experiment.partition import Partition, partition, without_newcomers
from spanwise_lab.experiment.plan import Plan
from spanwise_lab.experiment.study import ExperimentCache, FixedSource, Study, mean_figures
from spanwise_lab.result import ARMS, describe, headline

Progress = Callable[[str], None]

_VIRTUAL_TIME = {"merge": {"deadline_s": DEADLINE_S}, "training": {"min_interval_s": 0}}
_HISTORY_POINTS = 50

_AVERAGED = (*ARMS, "stable", "bytes_up", "bytes_down")


@dataclass(frozen=True)
class Trial:
    """An experiment that is ready for its first round."""

    study: Study
    fleet: Fleet
    learners: dict[str, Learner]
    first: ModelFile
    newcomers: Partition


def run(
    plan: Plan,
    progress: Progress = lambda _: None,
    cache: ExperimentCache | None = None,
    history: bool = False,
    warn: Progress | None = None,
) -> dict[str, Any]:
    """Run one experiment and return its result. With `history`, score versions as they come."""
    if cache is None:
        with closing(ExperimentCache()) as cache:
            return run(plan, progress, cache, history, warn)
    if "rounds" not in plan.model_fields_set:
        model = task_of(plan, cache).model
        rounds = 1 if model.is_solved else kind_of(model).recipe().rounds
        plan = plan.model_copy(update={"rounds": rounds})
    trial = assemble(plan, cache, warn=warn or progress)
    study, fleet = trial.study, trial.fleet
    outcome = Outcome(study, fleet, trial.learners)
    points: list[dict[str, Any]] = []

    def after(number: int) -> None:
        if number % max(1, plan.rounds // 10) == 0:
            progress(f"round {number} of {plan.rounds}")
        if history and (plan.rounds - number) % math.ceil(plan.rounds / _HISTORY_POINTS) == 0:
            head = fleet.state().head
            point = {"round": number, "version": head.number, **_traffic(fleet)}
            points.append(point | {"score": headline(outcome.version(head))})

    federate(plan, fleet, after)
    result = {
        "task": study.task.name,
        "simulated": study.dataset.simulated,
        "split": "validation" if plan.validation else "test",
        "labels": list(getattr(study.task.model, "labels", ())),
        "sites": list(study.cases),
        "rounds": plan.rounds,
        "seed": plan.seed,
        "secure": study.task.secure.scheme,
        "version": fleet.state().head.number,
        **outcome.final(plan.rounds if plan.baselines else 0, progress),
        **_traffic(fleet),
        **attacks.findings(fleet, plan.attackers),
    }
    if trial.newcomers:
        progress("adding the newcomers")
        result["newcomers"] = score_newcomers(
            study, trial.newcomers, trial.first, fleet.latest(), plan.rounds
        )
    if history:
        losses = {record["number"]: record["metrics"].get("loss") for record in outcome.records()}
        result["history"] = [point | {"loss": losses.get(point["version"])} for point in points]
        result["settings"] = study.task.model_dump(mode="json", exclude_defaults=True)
    return result


def task_of(plan: Plan, cache: ExperimentCache) -> Task:
    settings = {"seed": plan.seed, "keep_versions": 2} | plan.task
    task = cache.task(plan, settings)  # checks the settings that virtual time replaces
    if task.privacy.epsilon and not task.model.is_solved:
        settings = overlay({"privacy": {"rounds": plan.rounds}}, settings)
    return cache.task(plan, overlay(settings, _VIRTUAL_TIME))


def assemble(
    plan: Plan, cache: ExperimentCache, serves: bool = False, warn: Progress = lambda _: None
) -> Trial:
    dataset, task = cache.dataset(plan), task_of(plan, cache)
    site_items = partition(dataset, plan.sites, plan.skew, plan.seed)
    site_items, late = without_newcomers(dataset, site_items, plan.newcomers)
    first = first_model(task)
    study = Study(dataset, task, site_items, first, cache.rows(_embedding(plan, first, site_items)))
    if not any(len(site.data.train) for site in study.sites.values()):
        raise BadInput(f"{dataset.name} has no usable file in its training split")
    for note in study.unsent_classes():
        warn(note)
    for name, site in study.sites.items() if task.privacy.by_record else ():
        if len(np.unique(site.data.train.cases)) < task.privacy.fewest_units:
            warn(f"{name} sends nothing, since it lacks {task.privacy.fewest_text}")
    fleet = Fleet(task, first, list(site_items), _regions(plan, task, len(site_items)))
    sharings = attacks.sharings(fleet, plan.attackers, plan.attack, warn)
    learners = {}
    for gateway in fleet.gateways:
        name, source = gateway.name, FixedSource(study.cases[gateway.name])
        learners[name] = Learner(
            name, gateway.database, fleet.clock, source, study.context, sharings[name], serves
        )
        gateway.work = learners[name].step
    return Trial(study, fleet, learners, first, late)


def federate(plan: Plan, fleet: Fleet, after: Callable[[int], None] = lambda _: None) -> None:
    if MEAN in fleet.state().layout.shapes:
        fleet.round()  # gathers the fleet's statistics, with everyone connected
    for gateway in fleet.gateways if fleet.task.model.is_solved else ():
        gateway.work(fleet.state(gateway.database))  # sums need no link, nor any version
    for number in range(1, plan.rounds + 1):
        connected = (number - 1) % plan.connect_every == 0
        fleet.round(cut=() if connected else plan.offline, brief=plan.offline)
        after(number)
        if fleet.state().progress.finished:
            break
    for gateway in fleet.gateways:  # the last version travels too
        if fleet.links[gateway.name].up:
            gateway.uplink.exchange()
    if fleet.task.model.is_solved:
        fleet.round()  # the vote on it, in which nobody has more sums to send


def _regions(plan: Plan, task: Task, sites: int) -> int:
    is_chosen = "regions" in plan.model_fields_set
    if task.merge.algorithm.robust and not is_chosen:
        return 1  # a robust rule needs its sites in one place
    return regions_for(task, sites, plan.regions, is_chosen)


def _traffic(fleet: Fleet) -> dict[str, int]:
    return {
        "bytes_up": sum(gateway.uplink.traffic.up for gateway in fleet.gateways),
        "bytes_down": sum(gateway.uplink.traffic.down for gateway in fleet.gateways),
    }


def _embedding(plan: Plan, first: ModelFile, site_items: Partition) -> object:
    """All that a file's embedded rows depend on."""
    about = first.description
    frozen = [digest(first.tensors[k].tobytes()) for k in about.fixed if not k.startswith(HEAD)]
    trained_on = {item.path for items in site_items.values() for item in items}
    return (
        plan.data,
        plan.simulate,
        about.model.model_dump(exclude={"hidden", "normal_odds"}),
        frozen,
        trained_on,
    )


def sweep(plan: Plan, progress: Progress, history: bool = False) -> dict[str, Any]:
    """Return one run's result, or else `runs`, with the mean over seeds of each setting in `means`.

    The top level then describes the first setting.
    """
    with closing(ExperimentCache()) as cache:
        variants = list(plan.variants())
        for _, plans in variants:  # a mistake in the last must not wait for the others to finish
            task_of(plans[0], cache)
        if len(variants) * plan.seeds == 1:
            return run(variants[0][1][0], progress, cache, history)
        runs, means = [], []
        for setting, plans in variants:
            results = []
            for one in plans:
                progress(describe(setting | {"seed": one.seed}))
                result = run(one, lambda _: None, cache, history, warn=progress)
                results.append({"setting": setting} | result)
            runs += results
            means.append({"setting": setting} | _mean(results))
    return runs[0] | means[0] | {"seeds": plan.seeds, "means": means, "runs": runs}


def _mean(results: list[dict[str, Any]]) -> dict[str, Any]:
    mean = {key: mean_figures([result[key] for result in results]) for key in _AVERAGED}
    if "newcomers" in results[0]:
        curves = zip(*(result["newcomers"] for result in results), strict=False)
        mean["newcomers"] = [mean_figures(points) for points in curves]
    spent = [result["epsilon"] for result in results if result["epsilon"] is not None]
    return mean | {"epsilon": max(spent, default=None)}
