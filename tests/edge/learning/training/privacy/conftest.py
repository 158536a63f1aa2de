import random
import types

import numpy as np
import pytest

from spanwise.federation import noise
from spanwise_edge.learning.training.privacy import descent, releases


@pytest.fixture
def seeded_noise(monkeypatch):
    """Stands in for the operating system's random bytes, so that statistical tests repeat."""
    monkeypatch.setattr(noise, "os", types.SimpleNamespace(urandom=np.random.default_rng(0).bytes))
    keys = random.Random(0)
    seeded = types.SimpleNamespace(
        randbits=keys.getrandbits, token_hex=lambda size: keys.randbytes(size).hex()
    )
    for module in (descent, releases):  # batches, and which units are held out
        monkeypatch.setattr(module, "secrets", seeded)
