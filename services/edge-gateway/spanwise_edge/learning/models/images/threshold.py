"""The score from which a frame raises an alarm, found from the recall that the operator needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

_DEFECTIVE, _NORMAL = "private.defective_scores", "private.normal_scores"
_NEAREST_END = 1e-15


@dataclass(frozen=True)
class Threshold:
    score: float
    recall: float
    calibrated: bool
    """Whether there were enough held-out defective frames to promise `recall`."""
    defective_frames: int
    defective_frames_needed: int
    normal_frames: int
    false_alarm_rate: float | None
    """The share of the held-out normal frames that reach the threshold."""


def held_out(defective: np.ndarray, normal: np.ndarray) -> dict[str, np.ndarray]:
    """Return scores as a served model keeps them: as log-odds, which stay precise in 32 bits."""
    return {_DEFECTIVE: log_odds(defective).astype("f4"), _NORMAL: log_odds(normal).astype("f4")}


def for_recall(kept: Mapping[str, np.ndarray], recall: float) -> Threshold:
    """Return the threshold that gives this recall. A new defective frame is as likely to take any
    rank among the n held-out ones, so it falls below the k-th lowest with probability k / (n +
    1)."""
    defective, normal = np.sort(kept.get(_DEFECTIVE, [])), np.asarray(kept.get(_NORMAL, []))
    rank = math.floor((1 - recall) * (len(defective) + 1) + 1e-9)
    cut = float(defective[max(rank, 1) - 1]) if len(defective) else 0.0
    if cut > 0:  # rise above even odds only as far as spares false alarms
        spared = normal[(normal >= 0) & (normal < cut)]
        cut = (cut + float(spared.max())) / 2 if rank and len(spared) else 0.0
    return Threshold(
        float(expit(cut)),
        recall,
        rank > 0,
        len(defective),
        math.ceil(recall / (1 - recall) - 1e-9),
        len(normal),
        float((normal >= cut).mean()) if len(normal) else None,
    )


def log_odds(score: np.ndarray | float) -> np.ndarray:
    return logit(np.clip(score, _NEAREST_END, 1 - _NEAREST_END))


def doubt(score: float, threshold: float) -> float:
    """Return 1 at the threshold, falling to 0 where the odds are three times more or less."""
    return max(0.0, 1 - abs(float(log_odds(score) - log_odds(threshold))) / math.log(3))
