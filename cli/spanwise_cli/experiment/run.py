"""Runs one experiment."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from spanwise.errors import BadInput
from spanwise.federation.layout import digest
from spanwise.federation.model_file import ModelFile
from spanwise.settings import overlay
from spanwise.tasks.task import Task
from spanwise_cli.experiment import attacks, newcomers
from spanwise_cli.experiment.cohorts import regions_for
from spanwise_cli.experiment.dealing import Hands, deal, without_newcomers
from spanwise_cli.experiment.fleet import DEADLINE_S, Fleet
from spanwise_cli.experiment.materials import Materials
from spanwise_cli.experiment.outcome import Outcome
from spanwise_cli.experiment.plan import Plan
from spanwise_cli.experiment.study import FixedSource, Study
from spanwise_cli.report.result import headline
from spanwise_edge.kinds import kind_of
from spanwise_edge.learning.learner import Learner
from spanwise_edge.learning.models import first_model
from spanwise_edge.learning.network import HEAD

Progress = Callable[[str], None]

_VIRTUAL_TIME = {"merge": {"deadline_s": DEADLINE_S}, "training": {"min_interval_s": 0}}
_HISTORY_POINTS = 50


@dataclass(frozen=True)
class Trial:
    """An experiment that is ready for its first round."""

    study: Study
    fleet: Fleet
    learners: dict[str, Learner]
    first: ModelFile
    newcomers: Hands


def run(
    plan: Plan,
    progress: Progress = lambda _: None,
    materials: Materials | None = None,
    history: bool = False,
) -> dict[str, Any]:
    """With `history`, versions are scored as they come."""
    if materials is None:
        with closing(Materials()) as materials:
            return run(plan, progress, materials, history)
    if "rounds" not in plan.model_fields_set:
        recipe = kind_of(task_of(plan, materials).model).recipe()
        plan = plan.model_copy(update={"rounds": recipe.rounds})
    trial = assemble(plan, materials)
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
        result["newcomers"] = newcomers.join(
            study, trial.newcomers, trial.first, fleet.latest(), plan.rounds
        )
    if history:
        losses = {record["number"]: record["metrics"].get("loss") for record in outcome.records()}
        result["history"] = [point | {"loss": losses.get(point["version"])} for point in points]
        result["settings"] = study.task.model_dump(mode="json", exclude_defaults=True)
    return result


def task_of(plan: Plan, materials: Materials) -> Task:
    settings = {"seed": plan.seed, "keep_versions": 2} | plan.task
    privacy = settings.get("privacy")
    if isinstance(privacy, dict) and privacy.get("epsilon") is not None:
        settings = overlay({"privacy": {"rounds": plan.rounds}}, settings)
    materials.task(plan, settings)  # checks the settings that virtual time replaces
    return materials.task(plan, overlay(settings, _VIRTUAL_TIME))


def assemble(plan: Plan, materials: Materials, serves: bool = False) -> Trial:
    dataset, task = materials.dataset(plan), task_of(plan, materials)
    hands = deal(dataset, plan.sites, plan.skew, plan.seed)
    hands, late = without_newcomers(dataset, hands, plan.newcomers)
    first = first_model(task)
    study = Study(dataset, task, hands, first, materials.rows(_embedding(plan, first, hands)))
    if not any(len(site.data.train) for site in study.sites.values()):
        raise BadInput(f"{dataset.name} has no usable file in its training split")
    fleet = Fleet(task, first, list(hands), _regions(plan, task, len(hands)))
    sharings = attacks.sharings(fleet, plan.attackers, plan.attack)
    learners = {}
    for gateway in fleet.gateways:
        name, source = gateway.name, FixedSource(study.cases[gateway.name])
        learners[name] = Learner(
            name, gateway.database, fleet.clock, source, study.workshop, sharings[name], serves
        )
        gateway.work = learners[name].step
    return Trial(study, fleet, learners, first, late)


def federate(plan: Plan, fleet: Fleet, after: Callable[[int], None] = lambda _: None) -> None:
    layout = fleet.state().layout
    if any(name.startswith("statistics.features") for name in layout.shapes):
        fleet.round()  # gathers the fleet's statistics, with everyone connected
    for number in range(1, plan.rounds + 1):
        connected = (number - 1) % plan.connect_every == 0
        fleet.round(cut=() if connected else plan.offline, brief=plan.offline)
        after(number)
        if fleet.state().progress.finished:
            break
    for gateway in fleet.gateways:  # the last version travels too
        if fleet.links[gateway.name].up:
            gateway.uplink.exchange()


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


def _embedding(plan: Plan, first: ModelFile, hands: Hands) -> object:
    """All that a file's embedded rows depend on."""
    about = first.description
    frozen = [digest(first.tensors[k].tobytes()) for k in about.fixed if not k.startswith(HEAD)]
    trained_on = {item.path for items in hands.values() for item in items}
    return (
        plan.data,
        plan.simulate,
        about.model.model_dump(exclude={"hidden", "normal_odds"}),
        frozen,
        trained_on,
    )
