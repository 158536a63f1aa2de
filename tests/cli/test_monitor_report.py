import numpy as np
from typer.testing import CliRunner

from spanwise_cli.main import app

CONFIG = """
[structures.structure]
title = "Quay"
time_zone = "Asia/Kolkata"

[[monitoring.limits]]
unit = "mm"
above = 1.5

[analysis.structure.fatigue.weld]
source = "stress"
category_mpa = 100
"""


def test_a_report_from_files_has_the_limit_the_fatigue_and_what_was_not_judged(tmp_path):
    hours = np.arange(401)
    crack = 1 + np.random.default_rng(0).normal(0, 0.01, 401)
    crack[390:] = 2 - hours[:11] / 100
    rows = np.c_[1_767_225_600 + 3600 * hours, crack, 100 * (hours % 2), hours]
    header = "time,crack (mm),stress (MPa),fan (rpm)"
    np.savetxt(tmp_path / "quay.csv", rows, "%.4f", ",", header=header, comments="")
    (tmp_path / "site.toml").write_text(CONFIG)
    command = ["monitor", str(tmp_path / "quay.csv"), "--baseline", "0.6"]
    command += ["--config", str(tmp_path / "site.toml"), "--report"]
    CliRunner().invoke(app, [*command, str(tmp_path / "quay.html")], catch_exceptions=False)
    report = (tmp_path / "quay.html").read_text(encoding="utf-8")
    assert "2026-01-01 05:30 UTC+5:30" in report
    assert "exceeded by 0.5 mm" in report
    assert ">0.0001</td>" in report  # 200 cycles, of the two million that its category bears
    assert "fan is not judged" in report
    assert 'badge good"' not in report

    refused = CliRunner().invoke(app, [*command, str(tmp_path / "quay.csv")])
    assert "would overwrite" in str(refused.exception)
