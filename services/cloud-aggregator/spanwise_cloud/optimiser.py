"""Server optimisers, which treat a merge's step as a gradient (Reddi et al., 2021).

Only the cloud applies one, so that two tiers do not apply it twice.
"""

import numpy as np

from spanwise.federation.tasks.merge import Merge
from spanwise.node.store import blobs
from spanwise.node.store.database import Connection

_ADAM_SECOND_DECAY = 0.99
_ADAM_FLOOR = 1e-3


def apply(db: Connection, task: str, step: np.ndarray, settings: Merge) -> None:
    """Rewrite `step` in place."""

    def carry(moment: str, decay: float, addition: np.ndarray) -> np.ndarray:
        name = f"optimiser/{task}/{moment}"
        before = blobs.floats(db, name)
        after = decay * before + addition if before.size else addition
        blobs.put(db, name, after)
        return after

    beta = settings.server_momentum
    if settings.server_optimiser == "momentum":
        step[:] = carry("velocity", beta, step)
    elif settings.server_optimiser == "adam":
        first = carry("first", beta, (1 - beta) * step)
        second = carry("second", _ADAM_SECOND_DECAY, (1 - _ADAM_SECOND_DECAY) * step**2)
        step[:] = first / (np.sqrt(second) + _ADAM_FLOOR)
    if settings.server_lr != 1:
        step *= settings.server_lr


def reset(db: Connection, task: str) -> None:
    for moment in ("velocity", "first", "second"):
        blobs.delete(db, f"optimiser/{task}/{moment}")
