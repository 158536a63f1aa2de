"""A task's settings, and the combinations of them that are refused as unsound.

The pipeline is: train, clip, noise, compress, mask or encrypt, send.
"""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from spanwise.federation.tasks.classifier import Classifier
from spanwise.federation.tasks.compression import Compression
from spanwise.federation.tasks.images import Alarms
from spanwise.federation.tasks.merge import Merge
from spanwise.federation.tasks.model import Model
from spanwise.federation.tasks.privacy import Privacy, Secure
from spanwise.federation.tasks.training import MethodSettings, Training
from spanwise.settings import Name, Settings

_MERGE_TIMING = {"quorum", "deadline_s", "slot_life_s"}
_FOR_GRADIENTS = {
    "training": Training.model_fields.keys()
    - {"held_out", "max_examples", "max_mb", "min_interval_s"},
    "method": MethodSettings.model_fields.keys() - {"personal"},
    "merge": Merge.model_fields.keys() - _MERGE_TIMING,
    "cloud_merge": Merge.model_fields.keys() - _MERGE_TIMING,
    "privacy": {"noise_at", "rounds", "schedule", "clip", "sample_rate"},
}


class Stop(Settings):
    """The rule that ends a task. With neither `rounds` nor `tolerance`, it runs for ever."""

    rounds: int | None = Field(None, ge=1)
    tolerance: float | None = Field(None, gt=0)
    """The value of |step| / |model| below which `patience` merges in a row end the task."""
    patience: int = Field(3, ge=1)


class Gate(Settings):
    """The vote by which a version becomes `stable`."""

    enabled: bool = True
    approval: float = Field(0.5, ge=0, lt=1)
    """The share of voting sites that must be exceeded by those that find it no worse."""
    tolerance: float = Field(0.02, ge=0, le=1)
    """The fall in a site's held-out score that still counts as no worse, if its loss fell too."""


class Task(Settings):
    name: Name
    model: Model
    structures: tuple[Name, ...] = ()
    """The structures that the model assesses; by default, all."""
    training: Training = Training()
    method: MethodSettings = MethodSettings()
    merge: Merge = Merge()
    cloud_merge: dict[str, Any] = {}
    """Keys of `merge` that differ where the children are regions."""
    compression: Compression = Compression()
    privacy: Privacy = Privacy()
    secure: Secure = Secure()
    alarms: Alarms = Alarms()
    stop: Stop = Stop()
    gate: Gate = Gate()
    keep_versions: int = Field(100, ge=2)
    seed: int = Field(0, ge=0, lt=2**32)

    def merge_of(self, regions: bool) -> Merge:
        """Return the settings of an aggregator whose children are regions, or gateways."""
        return self.merge.above(self.cloud_merge) if regions else self.merge

    @property
    def is_synchronous(self) -> bool:
        return all(self.merge_of(regions).quorum == "all" for regions in (False, True))

    @property
    def gradient_settings(self) -> list[str]:
        """The settings, away from their defaults, that only training by gradients can follow."""
        found = []
        for name, keys in _FOR_GRADIENTS.items():
            section = getattr(self, name)
            changed = (
                section if isinstance(section, dict) else section.model_dump(exclude_defaults=True)
            )
            found += [f"{name}.{key}" for key in changed if key in keys]
        found += ["compression.codec"] * (self.compression.codec not in ("auto", "none"))
        found += ['privacy.unit = "site"'] * (self.privacy.unit == "site")
        return found + ["method.personal"] * (self.method.personal in ("head", "fine-tune"))

    @property
    def personal(self) -> str:
        """How a site personalises the model: `method.personal`, with "auto" resolved."""
        chosen = self.method.personal
        return self.model.default_personal if chosen == "auto" else chosen

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        for check in _CHECKS:
            for reason in check(self):
                raise ValueError(reason)
        return self


def may_compress(task: Task, regions: bool) -> bool:
    """Return whether gateways' updates, or regions', may pass through a lossy codec."""
    return not task.model.is_solved and (regions or not task.privacy.trusts_aggregator)


def may_sparsify(task: Task, regions: bool) -> bool:
    return may_compress(task, regions) and not task.merge_of(regions).algorithm.robust


def _solving(task: Task) -> Iterator[str]:
    for setting in task.gradient_settings if task.model.is_solved else ():
        yield f'{setting} is for training by gradients: remove it, or do without train = "solve"'


def _methods(task: Task) -> Iterator[str]:
    method, has_head = task.method, task.personal == "head"
    if method.scaffold and not task.is_synchronous:
        yield 'SCAFFOLD is sound only in synchronous rounds: set quorum = "all"'
    if task.merge.server_optimiser == "adam" and task.merge.server_lr >= 1:
        yield (
            "server Adam moves every weight by about merge.server_lr a round: "
            "set it, such as to 0.1 for a linear model or 0.001 for a deep one"
        )
    if method.adjust_logits and not isinstance(task.model, Classifier):
        yield "adjust_logits is for classifiers"
    if method.adjust_logits and task.privacy.epsilon is not None:
        yield "adjust_logits uses exact class counts, which epsilon does not cover"
    if method.freeze_encoder and not has_head:
        yield 'freeze_encoder is for personal heads: set personal = "head"'
    if (has_head or method.align != "none") and task.model.is_linear:
        wanted = "a personal head" if has_head else f"align = {method.align!r}"
        yield f"{wanted} needs an encoder: set model.hidden, such as to 64"


def _secure_sums(task: Task) -> Iterator[str]:
    if task.secure.scheme is None:
        return
    merge, setting = task.merge, "with secure aggregation,"
    if merge.rule not in ("slots", "fedavg"):
        yield (
            f"{setting} only a weighted mean is opened, and the rule {merge.rule!r} needs each "
            'update: use "slots" or "fedavg" here, and that rule in cloud_merge'
        )
    if merge.quorum != "all":
        yield (
            f'{setting} a cohort is synchronous: set merge.quorum = "all", and any other in '
            "cloud_merge"
        )
    if merge.sample < 1:
        yield (
            f"{setting} the difference between changing cohorts shows single sites: "
            "set merge.sample = 1"
        )
    if task.compression.is_sparse:
        yield (
            f"{setting} updates must be summed unseen, and the codec {task.compression.codec!r} "
            'sends other values from each site: use "auto", "none" or "int8"'
        )
    if task.privacy.trusts_aggregator:
        yield f'{setting} the aggregator is not trusted, so set privacy.noise_at = "gateway"'


def _robust_rules(task: Task) -> Iterator[str]:
    for regions in (False, True):
        merge = task.merge_of(regions)
        if merge.algorithm.robust and task.compression.is_sparse:
            yield (
                f"{merge.rule} cannot compare updates from codec {task.compression.codec!r}: "
                "most of their values are zero, and so is their median. Use auto, int8 or none"
            )
        if merge.attackers and not merge.algorithm.robust:
            yield f"rule {merge.rule!r} takes no account of `attackers`: choose a robust rule"


def _any_epsilon(task: Task) -> Iterator[str]:
    if task.privacy.epsilon is None:
        return
    if not task.model.trained_by_gateways:
        yield "privacy.epsilon is kept by gateways, and your own clients would add no noise"
    if task.method.scaffold:
        yield "SCAFFOLD's variates would leave the gateway with no noise: not with privacy.epsilon"
    if task.method.align != "none":
        yield "align shares class means with no noise: not with privacy.epsilon"
    if "fednova" in (task.merge.rule, task.merge_of(regions=True).rule):
        yield "fednova needs each site's count of steps, which privacy.epsilon withholds"
    if task.privacy.unit == "site" and task.privacy.sample_rate != 1:
        yield 'sample_rate draws files or groups, and does nothing for unit = "site"'


def _record_level(task: Task) -> Iterator[str]:
    """The noise covers a record's effect only through its own gradient, or its own sums."""
    if not task.privacy.by_record:
        return
    model, method = task.model, task.method
    if model.is_relative and task.privacy.hide_healthy:
        yield (
            'features = "relative" measures every record against the healthy ones, so '
            "privacy.epsilon cannot hide those: set privacy.hide_healthy = false to hide only the "
            'others, or set privacy.unit = "site"'
        )
    couplings = {
        model.joint_fit: model.joint_fit is not None,
        "meta_lr takes a step on some before the gradient of others": method.meta_lr > 0,
        "freeze_encoder trains on them twice in a round": method.freeze_encoder,
    }
    for coupling in filter(couplings.get, couplings):
        yield (
            f"privacy.epsilon cannot hide one {task.privacy.unit} among a site's, since "
            f'{coupling}: do without that, or set privacy.unit = "site"'
        )


def _trusted_aggregator(task: Task) -> Iterator[str]:
    privacy, merge = task.privacy, task.merge
    if not privacy.trusts_aggregator:
        return
    setting = 'noise_at = "aggregator"'
    if privacy.unit != "site":
        yield f'{setting} is for unit = "site": DP-SGD adds its noise at every step, in the gateway'
    if merge.rule != "fedavg" or merge.clip:
        yield (
            f'{setting} needs merge.rule = "fedavg" with no merge.clip: the noise covers an '
            "update that is used once, with a weight that does not depend on any other"
        )
    if privacy.schedule != "uniform":
        yield f"{setting} needs the uniform schedule: the adaptive one reads updates as sent"
    if task.compression.codec not in ("auto", "none"):
        yield (
            f"{setting} cannot follow codec {task.compression.codec!r}: error feedback between "
            "clipping and noise would carry an update past its bound"
        )


_CHECKS = (
    _solving,
    _methods,
    _secure_sums,
    _robust_rules,
    _any_epsilon,
    _record_level,
    _trusted_aggregator,
)
