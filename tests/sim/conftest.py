import pytest

from support.broker import Watched


@pytest.fixture
def broker():
    with Watched() as server:
        yield server
