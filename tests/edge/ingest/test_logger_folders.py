"""A folder of logger files as live data."""

import random
from datetime import UTC, datetime

import numpy as np
import pytest
from fastapi.testclient import TestClient

from spanwise.errors import BadInput
from spanwise.node.access.accounts import hash_token
from spanwise.settings import load, parse
from spanwise.signals.files import Options
from spanwise_edge import service
from spanwise_edge.archive import Archive
from spanwise_edge.config import GatewayConfig
from spanwise_edge.incidents.notifier import IncidentSettings
from spanwise_edge.incidents.service import Incidents
from spanwise_edge.ingest import growing
from spanwise_edge.ingest.folders import LoggerFolder
from spanwise_edge.ingest.ingest import Ingest
from spanwise_edge.ingest.settings import FolderSettings, IngestSettings
from spanwise_edge.schema import open_database
from support.sensors import T0
from support.servers import eventually

CSV = "time,crack (mm)\n"
TOA5 = '"TOA5","s","CR6","1","os","p","1","T"\n"TIMESTAMP","crack"\n"TS","mm"\n"","Smp"\n'


def rows(numbers, step_s=60.0):
    stamp = "{:%Y-%m-%d %H:%M:%S.%f}".format
    return "".join(
        f"{stamp(datetime.fromtimestamp(T0 + n * step_s, UTC))},{n}.25\n" for n in numbers
    )


class Site:
    def __init__(self, folder):
        self.now, self.folder = T0 + 1e7, folder / "ftp"
        self.folder.mkdir()
        self.archive = Archive(open_database(folder / "gateway.db"), lambda: self.now)
        self.incidents = Incidents("north", IncidentSettings(), self.archive)
        self.restart()

    def restart(self, **given):
        settings = IngestSettings(folders=[{"path": self.folder, "structure": "bridge"} | given])
        self.ingest = Ingest("north", settings, self.archive, causes=self.incidents)
        self.reader = LoggerFolder(settings.folders[0], self.ingest)

    def append(self, text, name="log.csv"):
        with (self.folder / name).open("a", newline="") as file:
            file.write(text)

    def look(self, wait_s=3):
        for _ in range(2):
            self.reader.step()
            self.now += wait_s
        self.ingest.refusals.report(self.now)

    def holds(self, numbers):
        """Whether just these rows are stored, and none was offered twice."""
        t, values = self.archive.readings("bridge", "crack", 0, 1e10)
        assert self.archive.counts()["duplicates"] == 0
        assert (values * 1e3).round(6).tolist() == [n + 0.25 for n in numbers]
        return (t - T0).tolist() == [60 * n for n in numbers]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(("header", "newline"), [(CSV, "\n"), (TOA5, "\r\n")])
def test_a_file_cut_anywhere_is_stored_once_across_restarts_and_renames(site, header, newline):
    chance, name = random.Random(1), "log.dat"
    text = (header + rows(range(25))).replace("\n", newline)
    while text:
        cut = chance.randint(1, 50)
        site.append(text[:cut], name)
        text = text[cut:]
        site.look(6)
        if chance.random() < 0.3:
            site.restart()
        if chance.random() < 0.3:
            name = (site.folder / name).rename(site.folder / f"{len(text)}.dat").name
    site.look()
    assert site.holds(range(25))
    assert not site.archive.rejects()


def test_a_header_waits_for_its_rows_and_each_row_is_stored_as_it_comes(site):
    site.append(CSV)
    site.look(200)
    for n in range(3):
        site.append(rows([n]))
        site.look()
        assert site.holds(range(n + 1))
    assert not site.incidents.listed()


def test_a_file_for_each_row_is_read(site):
    for n in range(3):
        site.append(CSV + rows([n]), f"{n}.csv")
    site.look()
    assert site.holds(range(3))


def test_a_rotated_file_keeps_its_place_and_its_name_starts_afresh(site):
    site.append(CSV + rows(range(5)))
    site.look()
    site.append(rows([5]))
    (site.folder / "log.csv").rename(site.folder / "log.1.csv")
    site.append(CSV + rows(range(6, 20)))
    site.look()
    site.restart()
    site.look()
    assert site.holds(range(20))


def test_a_last_line_with_no_line_break_counts_only_if_it_looks_whole(site):
    site.append(CSV + rows(range(3))[:-2])
    site.look(70)
    assert site.holds(range(2))
    site.append("5")
    site.look(70)
    assert site.holds(range(3))
    site.append("\n" + rows([3]))
    site.look()
    assert site.holds(range(4))


def test_a_line_that_stays_cut_short_is_listed_as_set_aside(site):
    site.append(CSV + rows(range(3))[:-2])
    site.look(130)
    assert site.holds(range(2))
    assert "looks cut short" in site.archive.rejects()[0].reason


def test_a_new_row_costs_the_same_in_a_long_file(site, monkeypatch):
    parsed, read_blocks = [], growing.read_blocks

    def counted(path, *rest):
        parsed.append(path.stat().st_size)
        return read_blocks(path, *rest)

    site.append(CSV + rows(range(5000)))
    site.look()
    monkeypatch.setattr(growing, "read_blocks", counted)
    site.append(rows([5000]))
    site.look()
    assert site.holds(range(5001))
    assert max(parsed) < (site.folder / "log.csv").stat().st_size / 10


def test_a_clock_that_steps_back_loses_no_row(site):
    site.append(CSV + rows(range(1, 500)))
    site.look()
    site.append(rows([0, 500]))
    site.look()
    assert site.holds(range(501))


def test_a_bad_line_is_set_aside_and_the_rows_after_it_arrive(site):
    site.append(CSV + rows(range(9)) + rows([9]).replace(".25", ".x") + rows(range(10, 14)))
    site.look()
    assert site.holds([n for n in range(14) if n != 9])
    assert "'9.x' is not a number" in site.archive.rejects()[0].reason


@pytest.mark.parametrize("titles", ["time,air (degC)\n", "time,crack (in)\n"])
def test_rows_under_other_titles_are_not_stored_as_the_first_ones(site, titles):
    site.append(CSV + rows(range(5)) + CSV + "logger restarted, ok\n" + rows(range(5, 9)))
    site.look()
    site.append(titles + rows(range(9, 12)))
    site.look(11)
    assert site.holds(range(9))
    assert site.incidents.raised("bridge") == {"logger-file"}
    assert "columns change" in site.ingest.refusals.listed("bridge")[0].reason


def test_vibration_in_a_growing_file_joins_into_one_record(site):
    site.append("time,z (m/s2)\n")
    for first in range(0, 900, 300):
        site.append(rows(range(first, first + 300), 0.01))
        site.look()
    record = site.archive.record("bridge", T0, T0 + 9)
    assert record.channels == ("logger/z",)
    np.testing.assert_allclose(record.samples[0], np.arange(900) + 0.25, rtol=1e-5)


@pytest.mark.parametrize("before", [2, 300])
def test_rows_that_name_their_sensors_may_come_one_at_a_time(site, before):
    site.restart(sensor_column="gauge")
    lines = [rows([n]).replace(",", f",{name},") for n in range(before + 2) for name in "ab"]
    site.append("time,gauge,crack (mm)\n" + "".join(lines[:-4]))
    for line in ["", *lines[-4:]]:
        site.append(line)
        site.look()
    for n in (before + 2, before + 3):
        site.append(rows([n]).replace(",", ",c,"))
        site.look()
    assert [each.samples for each in site.archive.sensors()] == [before + 2, before + 2, 2]
    assert site.archive.counts()["duplicates"] == 0


def test_every_option_for_reading_files_is_a_setting_of_a_folder():
    assert vars(Options()).keys() <= FolderSettings.model_fields.keys()


def test_a_file_that_does_not_grow_by_lines_is_read_whole_and_stored_once(site):
    site.restart(encoding="utf-16")
    for count in (3, 6):
        (site.folder / "log.csv").write_text(CSV + rows(range(count)), encoding="utf-16")
        site.look()
    assert site.holds(range(6))


@pytest.mark.parametrize(
    ("text", "reason", "remedy"),
    [
        ("time,crack\n" + rows(range(2)), "give `unit` for all", {"unit": "mm"}),
        ("time,crack (mm)\n" + rows(range(2)), "`time_zone`", {"time_zone": "Asia/Tokyo"}),
    ],
)
def test_a_file_that_cannot_be_read_is_an_incident_and_loses_nothing(site, text, reason, remedy):
    site.now = T0 - 8 * 3600 if "time_zone" in remedy else site.now
    site.append(text)
    site.look(11)
    [incident], [refusal] = site.incidents.listed(), site.ingest.refusals.listed("bridge")
    assert (incident.kind, "log.csv" in incident.summary) == ("sensor", True)
    assert reason in refusal.reason
    site.restart(**remedy)
    site.look()
    assert (site.archive.counts()["readings"], site.incidents.raised("bridge")) == (2, set())


@pytest.mark.parametrize("content", [b"not a logger's file\n", bytes(range(256)) * 9, b"oops"])
def test_a_file_of_another_kind_is_an_incident_until_it_is_removed(site, content):
    (site.folder / "log.dat").write_bytes(content)
    site.look(70)
    site.look(70)
    assert site.incidents.raised("bridge") == {"logger-file"}
    (site.folder / "log.dat").unlink()
    site.look()
    assert not site.incidents.raised("bridge")


def test_a_missing_folder_is_an_incident(site):
    site.folder.rmdir()
    site.look()
    assert site.incidents.raised("bridge") == {"logger-file"}


def test_two_folders_may_not_take_the_same_files():
    folders = [{"path": "a", "structure": "s"}, {"path": "a/b", "structure": "s"}]
    with pytest.raises(BadInput, match="the same files"):
        parse(IngestSettings, {"folders": folders}, "test")


def test_a_row_that_breaks_a_limit_opens_an_incident_in_a_running_gateway(mosquitto, tmp_path):
    (tmp_path / "ftp").mkdir()
    (tmp_path / "gateway.toml").write_text(
        f'name = "north"\ndata_dir = "data"\n[ingest.broker]\nport = {mosquitto.port}\n'
        f'[[credentials]]\nname = "bob"\nrole = "reader"\ntoken_sha256 = "{hash_token("bob")}"\n'
        '[[ingest.folders]]\npath = "ftp"\nstructure = "bridge"\n'
        '[[monitoring.limits]]\nchannel = "crack"\nunit = "mm"\nabove = 2.0\n'
    )
    log = tmp_path / "ftp/log.dat"
    log.write_text(TOA5 + rows(range(2)))
    with service.running(load(GatewayConfig, tmp_path / "gateway.toml")) as app:
        client = TestClient(app, headers={"Authorization": "Bearer bob"})
        eventually(lambda: client.get("/v1/ingest").json()["readings"] == 2)
        assert not client.get("/v1/incidents?kind=structure").json()["incidents"]
        with log.open("a") as file:
            file.write(rows([3]))
        eventually(lambda: client.get("/v1/incidents?kind=structure").json()["incidents"])
