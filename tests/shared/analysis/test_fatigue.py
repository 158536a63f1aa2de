import numpy as np
import pytest
import rainflow

from spanwise.analysis.fatigue import Cycles, Detail, Rainflow, merged
from spanwise.errors import BadInput


@pytest.mark.parametrize("seed", range(8))
def test_counts_are_the_rainflow_packages_however_the_data_is_cut_or_restarted(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=3000).cumsum() + 3 * rng.normal(size=3000)
    values = values.round() if seed % 2 else values  # rounding makes ties and plateaus
    counter, parts = Rainflow(), []
    for part in np.split(values, np.sort(rng.integers(0, 3000, 3 ** (seed // 2) * 5))):
        parts.append(counter.add(np.append(part, np.nan)))
        counter = Rainflow.model_validate_json(counter.model_dump_json())
    cycles = merged([*parts, counter.open_cycles()])
    assert list(zip(*cycles, strict=True)) == rainflow.count_cycles(values)


@pytest.mark.parametrize(
    ("mpa", "life"), [(142, 2.5e5), (71, 2e6), (52.31, 5e6), (28.74, 1e8), (28.7, np.inf)]
)
def test_the_strength_curve_has_the_knees_of_category_71(mpa, life):
    cycles = Cycles(np.array([mpa / 0.21]), np.ones(1))
    assert Detail(category_mpa=71).damage(cycles, "um/m") == pytest.approx(1 / life, rel=2e-3)


def test_damage_needs_strain_or_stress():
    with pytest.raises(BadInput, match="strain or stress"):
        Detail(category_mpa=71).damage(Cycles(np.ones(1), np.ones(1)), "kN")
