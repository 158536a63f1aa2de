import pytest

from spanwise_edge.archive import Archive
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.schema import open_database


@pytest.fixture
def archive(tmp_path):
    return Archive(open_database(tmp_path / "gateway.db"))


@pytest.fixture
def incidents(archive):
    return Incidents("north", IncidentSettings(), archive)
