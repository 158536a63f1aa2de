"""The base of the methods that align sites' features, on each class's mean over the fleet.

Classes are aligned one by one, or a site with unusual labels would be taught to confuse them. Only
means leave a site, and none of a class that has too few recordings to hide one of them.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from spanwise.federation.layout import Tensors
from spanwise.federation.sums import FEWEST_RECORDINGS
from spanwise.federation.tasks.task import Task
from spanwise_edge.learning.models.kind import METHOD
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.training.methods.method import LocalRound, Method

SUMS, SHARES = f"{METHOD}class_sums", f"{METHOD}class_shares"
_ROWS_AT_ONCE = 128


class Alignment(Method, ABC):
    penalises = True

    def __init__(self, local: LocalRound) -> None:
        super().__init__(local)
        self.device = next(self.network.parameters()).device
        shares = torch.tensor(local.base[SHARES], device=self.device)
        self.is_known = shares > 0
        self.fleet = torch.tensor(local.base[SUMS], device=self.device)
        self.fleet /= shares.clamp(min=1e-12)[:, None]

    @classmethod
    def first_statistics(cls, task: Task, network: Network) -> Tensors:
        classes = len(getattr(task.model, "labels", [None]))
        size = cls.summary(torch.zeros(1, network.encoded_width)).shape[1]
        return {SUMS: np.zeros((classes, size), np.float32), SHARES: np.zeros(classes, np.float32)}

    @staticmethod
    @abstractmethod
    def summary(directions: Tensor) -> Tensor:
        """Return each row's summary, which is what the fleet averages."""

    @abstractmethod
    def distance(self, directions: Tensor, classes: Tensor) -> Tensor:
        """Return the distance of these rows from the fleet's."""

    def penalty(self, features: Tensor, targets: Tensor) -> Tensor:
        classes = _classes(targets)
        known = self.is_known[classes]
        if not known.any():
            return features.new_zeros(())
        distance = self.distance(_directions(features)[known], classes[known])
        return self.settings.align_weight * distance

    @torch.no_grad()
    def finish(self) -> None:
        site_model = self.round.site_model
        train = site_model.data.train
        classes, sums = _classes(train.targets), torch.zeros(self.fleet.shape)
        self.network.eval()
        for rows in torch.arange(len(train)).split(_ROWS_AT_ONCE):
            features = self.network.encode(train.inputs[rows].to(self.device))
            sums.index_add_(0, classes[rows], self.summary(_directions(features)).cpu())
        firsts = np.unique(train.cases, return_index=True)[1]
        recordings = set(zip(classes[firsts].tolist(), site_model.data.recordings, strict=True))
        held = torch.bincount(torch.tensor([label for label, _ in recordings]), minlength=len(sums))
        is_shared = held >= FEWEST_RECORDINGS
        counts = torch.bincount(classes, minlength=len(sums))
        self.round.sent[SUMS] = (is_shared[:, None] * sums / len(train)).numpy()
        self.round.sent[SHARES] = (is_shared * counts / len(train)).numpy()


def _classes(targets: Tensor) -> Tensor:
    """A response model has one class."""
    if targets.is_floating_point():
        return torch.zeros(len(targets), dtype=torch.long, device=targets.device)
    return targets


def _directions(features: Tensor) -> Tensor:
    """Of unit length, or shrinking the features would pass for aligning them."""
    over_time = features.reshape(len(features), -1, features.shape[-1]).mean(1)
    return torch.nn.functional.normalize(over_time)
