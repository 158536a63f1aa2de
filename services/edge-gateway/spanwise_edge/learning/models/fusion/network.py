"""Early, late and hybrid fusion. A row holds each modality's features, NaN if it is missing."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from spanwise.federation.tasks.fusion import FusedModel
from spanwise_edge.learning.models.images.networks import frozen_features
from spanwise_edge.learning.models.images.resnet import ResNet18
from spanwise_edge.learning.models.network import Centring, Network, Standardiser, to_unit_length

_MOST_SPREADS = 16
_THRESHOLDS = torch.linspace(-3.5, 3.5, 57)
"""Thresholds on the inverse hyperbolic sine of a reading's distance from the fleet's mean."""
_THRESHOLD_GAIN = 0.9
_MISSING_MARK = 6
"""Large, since it must be learned from few examples."""
_LENGTHS = {"vibration": 1.4, "images": 4.4}
"""Of the features. They set how fast each modality learns, at one learning rate."""
_HIDDEN_GAIN = 0.1
"""Slows the hidden layer, whose units would die at the rate that suits the linear logits."""
_FIRST_ODDS = 2.0


def subsets(count: int) -> Tensor:
    """Return each choice of one or more modalities, as a row of ones and zeros. All of them come
    first."""
    return torch.tensor(list(itertools.product((1.0, 0.0), repeat=count))[:-1])


class GappyStandardiser(Standardiser):
    """A standardiser that skips missing values, so an absent camera does not shift the mean.

    Each feature has its own spread, since a temperature and a strain share no unit.
    """

    seen: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("seen", torch.zeros(size))

    def observe(self, features: Tensor) -> None:
        super().observe(features.nan_to_num())
        self.seen.copy_(features.isfinite().float().mean(0))

    def forward(self, features: Tensor) -> Tensor:
        seen = self.seen.clamp(min=1e-9)
        mean, square = self.mean / seen, self.square / seen
        variance = (square - mean.square()).clamp(min=0) + 1e-6 * square + 1e-30
        scaled = (features - mean) * variance.rsqrt() * (self.seen > 0)
        return scaled.clamp(-_MOST_SPREADS, _MOST_SPREADS)


class GappyCentring(Centring):
    """A layer that takes the fleet's mean from the features, and skips missing values.

    Gauges share no unit, so each is divided by its order of magnitude. A site gives that as the
    power of two above the gauge's mean distance from its mean. Other modalities are scaled
    as in `Centring`, to a spread of about 1.
    """

    seen: Tensor
    magnitude: Tensor

    def __init__(self, widths: Mapping[str, int], vibration_spread: float | None = None) -> None:
        super().__init__(sum(widths.values()))
        self._widths, self._spreads = dict(widths), {"vibration": vibration_spread}
        self.register_buffer("seen", torch.zeros(len(self.mean)))
        if "environment" in widths:
            self.register_buffer("magnitude", torch.zeros(widths["environment"]))

    def observe(self, features: Tensor) -> None:
        super().observe(features.nan_to_num())
        self.seen.copy_(features.isfinite().float().mean(0))
        if (readings := _parts(features, self._widths).get("environment")) is not None:
            distance = (readings.double() - readings.double().nanmean(0)).abs().nanmean(0)
            seen = _parts(self.seen, self._widths)["environment"]
            self.magnitude.copy_(seen * distance.log2().ceil().exp2().nan_to_num())

    def forward(self, features: Tensor) -> Tensor:
        seen = self.seen.clamp(min=1e-9)
        parts = _parts((features - self.mean / seen) * (self.seen > 0), self._widths)
        for name, part in parts.items():
            if name == "environment":
                floor = 1e-3 * _parts(self.mean, self._widths)[name].abs() + 1e-15
                share = _parts(seen, self._widths)[name]
                parts[name] = part * share / self.magnitude.maximum(floor)
            else:
                parts[name] = to_unit_length(part, self._spreads.get(name)) * part.shape[1] ** 0.5
        return torch.cat(list(parts.values()), 1).clamp(-_MOST_SPREADS, _MOST_SPREADS)


def _parts(rows: Tensor, widths: Mapping[str, int]) -> dict[str, Tensor]:
    return dict(zip(widths, rows.split(list(widths.values()), -1), strict=True))


class FusedNetwork(Network):
    """A network that gives logits (rows, subsets, classes): an answer from each of `subsets`.

    One linear layer for each modality gives its own logits, and its part of a joint hidden layer.
    Late fusion has only the first of these, and early fusion only the second.
    """

    head: "_Head"

    def __init__(self, settings: FusedModel, widths: Mapping[str, int], standardise: bool) -> None:
        super().__init__()
        self._settings, self._widths = settings, dict(widths)
        if standardise:
            vibration = settings.vibration_model()
            self.statistics["features"] = GappyCentring(
                widths, vibration.spread if vibration else None
            )
        if settings.images:
            self.backbone = ResNet18().requires_grad_(False)
        self.head = _Head(settings)
        first = self.head.absent[0].detach()
        self.encoders = nn.ModuleDict()
        for name, width in widths.items():
            width *= len(_THRESHOLDS) + 1 if name == "environment" else 1
            self.encoders[name] = layer = nn.Linear(width, len(first))
            nn.init.normal_(layer.weight, std=0.3)
            nn.init.zeros_(layer.weight[: self.head.logits])
            layer.bias = nn.Parameter(first.clone())

    @property
    def encoded_width(self) -> int:
        return self.head.absent.numel()

    def embed(self, inputs: Tensor) -> Tensor:
        """Replace the pixels, which come last, by their features."""
        if self._settings.images is None:
            return inputs
        side = self._settings.images.size_px
        numbers, pixels = inputs.tensor_split([-3 * side * side], dim=1)
        shown = pixels[:, 0].isfinite()
        features = inputs.new_full((len(inputs), self._widths["images"]), torch.nan)
        if shown.any():
            features[shown] = frozen_features(self.backbone, pixels[shown].view(-1, 3, side, side))
        return torch.cat([numbers, features], dim=1)

    def encode(self, embedded: Tensor) -> Tensor:
        """Return each modality's projection, side by side."""
        has_fleet = "features" in self.statistics
        scaled = self.statistics["features"](embedded) if has_fleet else embedded
        projections = []
        for name, part in _parts(scaled, self._widths).items():
            if name == "environment":
                part = _threshold_code(part)
            elif has_fleet:
                part = part.nan_to_num() * (_LENGTHS[name] / part.shape[1] ** 0.5)
            else:
                centred = (part - part.mean(1, keepdim=True)).nan_to_num()
                part = nn.functional.normalize(centred) * _LENGTHS[name]
            projections.append(self.encoders[name](part))
        return torch.cat(projections, dim=1)

    def _standardiser(self, size: int) -> Standardiser:
        return GappyStandardiser(size)

    def decode(self, features: Tensor, embedded: Tensor) -> Tensor:
        parts = _parts(embedded, self._widths).values()
        there = torch.stack([part.isfinite().any(1) for part in parts], 1)
        used = subsets(len(self._widths)).to(features) * there[:, None]
        return self.head(features.unflatten(1, (1, len(self._widths), -1)), used[..., None])


class _Head(nn.Module):
    """Combines the modalities' projections. One that is missing has a learned stand-in."""

    def __init__(self, settings: FusedModel) -> None:
        super().__init__()
        self._ordered, classes = settings.ordered, len(settings.labels)
        self.logits = 0 if settings.fusion == "early" else classes
        hidden = 0 if settings.fusion == "late" else settings.hidden
        absent = torch.zeros(len(settings.modalities), self.logits + hidden)
        absent[:, : self.logits] = _neutral_logits(self.logits, settings.ordered)
        self.absent = nn.Parameter(absent)
        self.joint = nn.Linear(hidden, classes) if hidden else None
        if self.joint:
            nn.init.normal_(self.joint.weight, std=4 / hidden**0.5)
            self.joint.bias = nn.Parameter(_neutral_logits(classes, settings.ordered))

    def forward(self, projections: Tensor, used: Tensor) -> Tensor:
        logits, hidden = self.absent.lerp(projections, used).tensor_split([self.logits], dim=-1)
        experts = [logits] if self.logits else []
        if self.joint:
            # The sum of the projections is one layer on all of the features side by side.
            experts.append(self.joint(_HIDDEN_GAIN * hidden.sum(-2, keepdim=True).relu()))
        every = torch.cat(experts, dim=-2)
        return worst_of(every) if self._ordered else every.sum(-2)


def _neutral_logits(classes: int, ordered: bool) -> Tensor:
    """Logits that say little. With even odds, the worst of several grades would be the worst."""
    return _FIRST_ODDS * ordered * (torch.arange(classes) == 0)


def worst_of(logits: Tensor) -> Tensor:
    """Return the log-probabilities of the worst of independent grades, from (…, experts,
    grades)."""
    at_most = logits.log_softmax(-1).logcumsumexp(-1).sum(-2)
    steps = (-torch.expm1(at_most[..., :-1] - at_most[..., 1:])).clamp(min=1e-7).log()
    return at_most + nn.functional.pad(steps, (1, 0))


def _threshold_code(readings: Tensor) -> Tensor:
    """Each reading as the thresholds that it passes, and a mark if it is missing.

    A grade turns on a sharp threshold, which a few steps of descent do not find from a bare value.
    """
    thresholds, spacing = _THRESHOLDS.to(readings), float(_THRESHOLDS[1] - _THRESHOLDS[0])
    passed = ((readings.asinh()[..., None] - thresholds) / spacing).clamp(-1, 1) + thresholds.sign()
    marks = torch.cat([passed.nan_to_num(), _MISSING_MARK * readings.isnan()[..., None]], dim=2)
    return marks.flatten(1) * (_THRESHOLD_GAIN / readings.shape[1] ** 0.5)
