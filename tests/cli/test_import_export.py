import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from spanwise.errors import Conflict, NotFound
from spanwise.signals.types import Frame, Measurement
from spanwise_cli.main import app
from spanwise_edge.archive import Archive
from spanwise_edge.schema import open_database
from support.sensors import T0


@pytest.fixture
def spanwise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gateway.toml").write_text('name = "north"\ndata_dir = "data"\n')

    def run(command, options):
        arguments = [command, "gateway.toml", "--structure", "bridge", *options.split()]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


def test_a_bare_file_is_placed_by_its_options_and_exported_in_si(spanwise, tmp_path):
    (tmp_path / "test.csv").write_text("Ch1\n50\n-25\n100\n")
    options = (
        "test.csv --rate 100 --unit gal --sensor deck --name Ch1=z "
        "--start 2026-01-15T09:00 --time-zone Europe/Berlin --json"
    )
    results = [json.loads(spanwise("import", options))["files"][0] for _ in range(2)]
    assert [(result["start"], result["new_samples"]) for result in results] == [(T0, 3), (T0, 0)]
    assert spanwise("export", "--from 2026-01-15T08:00:00.01").splitlines() == [
        "time,deck/z (m/s2)",
        "2026-01-15T08:00:00.010000Z,-0.25",
        "2026-01-15T08:00:00.020000Z,1",
    ]


def test_frames_are_exported_as_files(spanwise, tmp_path):
    with pytest.raises(NotFound, match="stored nothing"):
        spanwise("export", "--kind image --out frames")
    frame = Frame(T0, b"\x89PNG\r\n\x1a\n")
    with closing(open_database(tmp_path / "data" / "gateway.db")) as database:
        Archive(database).add([Measurement("bridge", "camera", frame)])
    spanwise("export", "--kind image --out frames")
    path = tmp_path / "frames" / "camera" / f"20260115T080000Z-{frame.sha256}.png"
    assert path.read_bytes() == frame.data


@pytest.mark.parametrize("rate", [100, 0.1])
@pytest.mark.parametrize("wrong", ["g", "mm"])
def test_an_import_with_the_wrong_unit_is_replaced_when_asked(spanwise, tmp_path, rate, wrong):
    (tmp_path / "test.csv").write_text("z\n50\n-25\n100\n")
    options = f"test.csv --rate {rate} --start 2026-01-15T08:00 --unit"
    spanwise("import", f"{options} {wrong}")
    before = spanwise("export", "")
    with pytest.raises(Conflict, match="--replace"):
        spanwise("import", f"{options} gal")
    assert spanwise("export", "") == before
    spanwise("import", f"{options} gal --replace")
    header, *rows = spanwise("export", "").splitlines()
    assert header.endswith("z (m/s2)")
    assert [float(row.split(",")[1]) for row in rows] == [0.5, -0.25, 1]
