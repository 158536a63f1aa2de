"""Logit adjustment: while it trains, a site adds the log of its own class counts to the outputs.

Its label mix is then explained by that term, and not learned into the model, so sites with unlike
mixes pull the same way. This replaces weighing by class, which lets one rare example steer a round.
"""

import torch

from spanwise_edge.learning.models.classification import Classification
from spanwise_edge.learning.training.methods.method import Method
from spanwise_edge.learning.training.trainer import Descent


class LogitAdjustment(Method):
    def begin(self, descent: Descent) -> None:
        assert isinstance(descent.kind, Classification)
        counts = torch.bincount(descent.examples.targets, minlength=len(descent.kind.labels))
        descent.kind = descent.kind.shifted(counts.log1p().to(descent.device))
        descent.weights = torch.ones(len(descent.examples))
