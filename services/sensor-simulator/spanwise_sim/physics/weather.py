"""A structure's temperature through the year: northern seasons, and noon at 12:00 UTC."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spanwise.durations import DAY_S, HOUR_S, YEAR_S

_COLDEST_S = 20 * DAY_S
_WARMEST_HOUR_S = 15 * HOUR_S
_SPELLS = 24


@dataclass(frozen=True)
class Climate:
    """A site's temperature: yearly and daily cycles, and weather that lasts 2 to 30 days.

    The cycles are given as amplitudes, and the weather as a standard deviation.
    """

    mean_c: float = 10.0
    seasons_c: float = 10.0
    days_c: float = 3.0
    spells_c: float = 3.0
    seed: int = 0

    def temperature_c(self, t: np.ndarray | float) -> np.ndarray:
        """Return the temperature at Unix times.

        It depends on nothing else, so any stretch can be drawn in any order.
        """
        periods_s, phases = self._spells
        spells = np.cos(2 * np.pi * np.divide.outer(t, periods_s) + phases).sum(axis=-1)
        return (
            self.mean_c
            - self.seasons_c * np.cos(2 * np.pi * (t - _COLDEST_S) / YEAR_S)
            + self.days_c * np.cos(2 * np.pi * (t - _WARMEST_HOUR_S) / DAY_S)
            + self.spells_c * np.sqrt(2 / _SPELLS) * spells
        )

    @cached_property
    def _spells(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(self.seed)
        return DAY_S * 2 * 15 ** rng.random(_SPELLS), rng.uniform(0, 2 * np.pi, _SPELLS)
