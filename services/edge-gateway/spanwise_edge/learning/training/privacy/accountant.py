"""Turns shares of a budget into noise, and back into ε, with Opacus's accountants.

Shares add up, whatever their sizes and even when each is chosen from earlier releases. Noise is a
multiple of the sensitivity.
"""

import math
import warnings
from functools import cache, lru_cache
from types import ModuleType
from typing import Protocol

import numpy as np
from scipy.optimize import brentq

from spanwise.errors import BadInput
from spanwise.federation.noise import MOST_SEPARATION, separation
from spanwise.federation.tasks.privacy import Privacy

_MARGIN = 1 - 1e-6
"""Keeps the rounding of a root-finder on the safe side of ε."""
_ORDERS = sorted({float(round(order)) for order in np.geomspace(2, 1024, 60)})


class Accountant(Protocol):
    def noise(self, share: float, steps: int = 1, sample_rate: float = 1.0) -> float: ...

    def epsilon(self, share: float) -> float: ...


def accountant(privacy: Privacy, sampled: bool = True) -> Accountant:
    """Return a task's accountant. Turn `sampled` off for releases that read every unit."""
    assert privacy.epsilon is not None
    return _accountant(privacy.epsilon, privacy.delta, sampled and privacy.sample_rate < 1)


def gaussian_epsilon(mu: float, delta: float) -> float:
    """Return the ε of a Gaussian release whose neighbours' means lie `mu` spreads apart."""
    gdp = _analysis().gdp
    if mu <= 0 or gdp.delta_eps_mu(eps=0, mu=mu) <= delta:
        return 0.0
    return float(gdp.eps_from_mu(mu=min(mu, MOST_SEPARATION), delta=delta))


@cache
def _accountant(epsilon: float, delta: float, sampled: bool) -> Accountant:
    return (_Renyi if sampled else _Gaussian)(epsilon * _MARGIN, delta)


class _Gaussian:
    """With no sampling, Gaussian releases compose exactly: their μ² add up."""

    def __init__(self, epsilon: float, delta: float) -> None:
        self._delta, self._mu = delta, separation(epsilon, delta)

    def noise(self, share: float, steps: int = 1, sample_rate: float = 1.0) -> float:
        return math.sqrt(steps / share) / self._mu

    def epsilon(self, share: float) -> float:
        return gaussian_epsilon(self._mu * math.sqrt(share), self._delta)


class _Renyi:
    """With Poisson sampling, Rényi divergences add up, at one order that is fixed beforehand."""

    def __init__(self, epsilon: float, delta: float) -> None:
        self._rdp, self._delta = _analysis().rdp, delta
        # A Gaussian's divergence is proportional to the order, so this one needs the least noise.
        self._order = max(_ORDERS, key=lambda order: (epsilon - self._convert(0, order)) / order)
        self._budget = epsilon - self._convert(0, self._order)
        if self._budget <= 0:
            raise BadInput("privacy.epsilon is too small for a sample_rate below 1: set it to 1")
        self._solve = lru_cache(maxsize=64)(self._least_noise)

    def noise(self, share: float, steps: int = 1, sample_rate: float = 1.0) -> float:
        return self._solve(share * self._budget / steps, sample_rate)

    def epsilon(self, share: float) -> float:
        return max(0.0, self._convert(share * self._budget, self._order)) if share else 0.0

    def _least_noise(self, divergence: float, sample_rate: float) -> float:
        def excess(noise: float) -> float:
            spent = self._rdp.compute_rdp(
                q=sample_rate, noise_multiplier=noise, steps=1, orders=self._order
            )
            return spent - divergence

        unsampled = math.sqrt(self._order / (2 * divergence))
        if sample_rate == 1 or excess(unsampled) >= 0:
            return unsampled
        return brentq(excess, 1e-3, unsampled)

    def _convert(self, divergence: float, order: float) -> float:
        with warnings.catch_warnings(action="ignore"):  # that a lone order is the list's extreme
            found = self._rdp.get_privacy_spent(orders=order, rdp=divergence, delta=self._delta)
        return float(found[0])


def _analysis() -> ModuleType:
    try:
        import opacus.accountants.analysis.gdp
        import opacus.accountants.analysis.rdp
    except ImportError:
        raise BadInput("privacy.epsilon needs an extra: pip install 'spanwise[privacy]'") from None
    return opacus.accountants.analysis
