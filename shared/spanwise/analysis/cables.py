"""Finds the tension of a stay or hanger from its harmonics.

A pinned beam of length L, mass m per metre and bending stiffness EI, under a tension T, has
(fₙ/n)² = T/(4mL²) + n²π²EI/(4mL⁴). So a line through all the harmonics gives T and EI, and the
fundamental need not show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveFloat

from spanwise.settings import Settings

if TYPE_CHECKING:  # every config holds a `Cable`, and modes take SciPy to import
    from spanwise.signals.modes import Mode

TOLERANCE = 0.004
"""How far a harmonic may lie from the line, as a share of its frequency."""
LEAST_HARMONICS = 3
LEAST_SCORE = 9.0
"""The log likelihood, over chance, from which peaks count as a series."""
_SEEN = 0.75  # the chance that a harmonic shows: the sensor sits near a node of some
_INHARMONICITIES = np.append(0, np.geomspace(1e-5, 2e-2, 40))  # π²EI/(TL²)
_MOST_FIRST_NUMBER = 10


class Cable(Settings):
    """A stay or hanger."""

    length_m: PositiveFloat
    """The free length, between the points that hold it."""
    mass_kg_m: PositiveFloat
    ends: Literal["pinned", "clamped"] = "pinned"


@dataclass(frozen=True)
class Tension:
    """A cable's tension, and the harmonics that it was fitted to."""

    tension_kn: float
    tension_std_kn: float
    """The scatter of the fit alone, without the errors of length, mass and ends."""
    fundamental_hz: float
    bending_knm2: float | None
    """The bending stiffness, or None where the harmonics do not show it."""
    harmonics: dict[int, float]
    """The frequency in Hz of each harmonic that was used, by its number."""


def tension(cable: Cable, peaks: Sequence["Mode"]) -> Tension | None:
    """Return the tension that a cable's peaks imply, or None if they hold no series of harmonics.

    Tones count as peaks, since a stay is damped so lightly that its modes can pass for them.
    """
    hz, hz_std = np.array([(p.hz, p.hz_std) for p in peaks]).reshape(-1, 2).T
    if (numbers := _number_harmonics(hz, hz_std)) is None:
        return None
    used = numbers > 0
    if used.sum() > LEAST_HARMONICS:
        used &= numbers > 1  # sag raises the fundamental, and hardly the others
    numbers, hz, hz_std = numbers[used], hz[used], hz_std[used]
    (string, bending), (string_std, bending_std) = _fit(numbers, hz, hz_std, terms=2)
    if bending < 2 * bending_std:
        (string,), (string_std,) = _fit(numbers, hz, hz_std, terms=1)
        bending = 0.0
    scale = 4 * cable.mass_kg_m * cable.length_m**2 / 1e3
    if cable.ends == "clamped":
        # Each clamp shortens the vibrating length by √(EI/T), which is this share of it.
        short = np.sqrt(bending / string) / np.pi
        scale /= (1 + 2 * short) ** 2
    return Tension(
        float(scale * string),
        float(scale * string_std),
        float(np.sqrt(string + bending)),
        float(scale * bending * (cable.length_m / np.pi) ** 2) or None,
        dict(zip(numbers.tolist(), hz.tolist(), strict=True)),
    )


def _fit(
    numbers: np.ndarray, hz: np.ndarray, hz_std: np.ndarray, terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of (fₙ/n)² in 1 and n², and their standard deviations."""
    squares = (hz / numbers) ** 2
    errors = 2 * squares * np.hypot(hz_std / hz, 2e-4)
    design = numbers[:, None] ** (2.0 * np.arange(terms)) / errors[:, None]
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ (squares / errors)
    misfit = np.sum((design @ coefficients - squares / errors) ** 2) / max(len(hz) - terms, 1)
    return coefficients, np.linalg.norm(inverse, axis=1) * np.sqrt(max(misfit, 1))


def _number_harmonics(hz: np.ndarray, hz_std: np.ndarray) -> np.ndarray | None:
    """Return each peak's harmonic number in the likeliest series, or 0 for a peak of the deck."""
    if len(hz) < LEAST_HARMONICS:
        return None
    anchor, number, bend = (
        grid.ravel()
        for grid in np.meshgrid(
            np.sort(hz)[:12], np.arange(1, _MOST_FIRST_NUMBER + 1), _INHARMONICITIES
        )
    )
    string = (anchor / number) ** 2 / (1 + bend * number**2)
    scores, numbers = _match(hz, hz_std, string, bend * string)
    best_score, best = LEAST_SCORE, None
    for trial in numbers[np.argsort(-scores)[:30]]:
        score = -np.inf
        for _ in range(3):
            if (used := trial > 0).sum() < LEAST_HARMONICS:
                break
            line = _fit(trial[used], hz[used], hz_std[used], terms=2)[0]
            if not 0 <= abs(line[1]) < _INHARMONICITIES[-1] * line[0]:
                score = -np.inf
                break
            (score,), (trial,) = _match(hz, hz_std, line[:1], line[1:].clip(0))
        found = trial[trial > 0]
        # A sensor at midspan shows every second harmonic; a beam's 1, 4, 9 is no series.
        dense = len(found) >= LEAST_HARMONICS and np.median(np.diff(np.sort(found))) <= 2
        if dense and score > best_score:
            best_score, best = score, trial
    return best


def _match(
    hz: np.ndarray, hz_std: np.ndarray, string: np.ndarray, bending: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score of each line, and the number that it gives each peak."""
    string, bending = string[:, None], bending[:, None]
    exact = np.sqrt(2 * hz**2 / (string + np.sqrt(string**2 + 4 * bending * hz**2)))
    numbers = np.maximum(np.rint(exact), 1)
    apart = np.abs(numbers * np.sqrt(string + bending * numbers**2) - hz)
    reach = np.minimum(TOLERANCE * hz + 2 * hz_std, 0.15 * np.sqrt(string))
    near = apart < reach
    # Of the peaks that share a number, only the nearest is that harmonic.
    order = np.argsort(numbers + apart / (apart.max() + 1), axis=1)
    repeated = np.diff(np.take_along_axis(numbers, order, 1), prepend=0) == 0
    np.put_along_axis(near, order, np.take_along_axis(near, order, 1) & ~repeated, 1)
    chance = 2 * reach * len(hz) / hz.max()
    gains = np.where(near, np.log(_SEEN / chance) + 0.5 - 2 * (apart / reach) ** 2, 0).sum(axis=1)
    highest = np.where(near, numbers, 0).max(axis=1)
    below = np.where(near, numbers, highest[:, None]).min(axis=1) - 1
    # The lowest harmonics are often too weak to show, so their absence counts for half.
    missed = highest - near.sum(axis=1) - below / 2
    return gains + missed * np.log(1 - _SEEN), np.where(near, numbers, 0).astype(int)
