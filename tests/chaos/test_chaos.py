"""One fault of each kind. `make chaos` runs hundreds."""

import json

import pytest

from chaos.__main__ import FAILURES, main


def chaos(capsys, *options):
    failed = main(["--small", "--faults", "1", *options])
    return failed, json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize(("database", "faults"), [("sqlite", 21), ("postgres", 26)])
def test_nothing_acknowledged_is_lost_or_doubled(capsys, database, faults):
    failed, totals = chaos(capsys, "--database", database)
    assert {kind: totals[kind] for kind in FAILURES} == dict.fromkeys(FAILURES, 0)
    assert not failed and totals["faults"] == faults
    assert min(totals["samples"], totals["updates"], totals["versions"], totals["orders"]) > 5


def test_the_audit_fails_when_durability_is_broken_on_purpose(capsys):
    failed, totals = chaos(capsys, "--database", "sqlite", "--faults", "0", "--sabotage")
    assert failed and totals["lost"] > 0 and totals["doubled"] > 0
