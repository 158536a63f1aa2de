"""Whatever goes wrong, damage opens an incident or the structure is not good."""

import pytest

from support.faults import Gateway


@pytest.fixture(scope="module")
def gateway():
    return Gateway()


@pytest.mark.parametrize("seed", [*range(20), 93, 112, 1160, 1206, 2588, 4641, 7897, 8029])
def test_damage_is_never_good_for_long_and_a_sound_structure_is_good(gateway, seed):
    gateway.play(seed)
