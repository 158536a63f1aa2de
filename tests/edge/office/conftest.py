import pytest

from support.office import Tiers


@pytest.fixture
def tiers(tmp_path, mosquitto):
    """All three tiers, not yet started."""
    with Tiers(tmp_path, mosquitto.port) as made:
        yield made
