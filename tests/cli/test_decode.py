import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from spanwise.errors import BadInput
from spanwise_cli.main import app

OPENEEW = '{"device_id":"n7","sr":50,"device_t":1768464001.02,"traces":{"x":[1,-2]}}'


def decode(topic, payload, *options):
    arguments = ["decode", topic, "-", *map(str, options)]
    return CliRunner().invoke(app, arguments, input=payload, catch_exceptions=False).stdout


def test_a_preset_is_tried_with_no_config():
    (channel,) = json.loads(decode("a/b", OPENEEW, "--preset", "openeew", "--json"))["channels"]
    assert (channel["sensor"], channel["unit"], channel["values"]) == ("n7", "m/s2", [0.01, -0.02])
    assert "2026-01-15T08:00:01.000" in decode("a/b", OPENEEW, "--preset", "openeew")


def test_the_manuals_mappings_decode(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "sensors.md").read_text()
    config = tmp_path / "gateway.toml"
    mappings = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    config.write_text(f'name = "north"\ndata_dir = "data"\n{mappings}')
    payload = '{"data":{"/port[1]/pdin":{"code":200,"data":"00FA"}}}'
    (channel,) = json.loads(decode("iolink/r9", payload, "--config", config, "--json"))["channels"]
    assert (channel["sensor"], channel["values"]) == ("r9.convergence", [0.0025])


@pytest.mark.parametrize(
    ("payload", "reason"),
    [(OPENEEW, "`rate_hz`"), ("[" * 300 + "]" * 300, "recursion limit"), ("", "nothing")],
)
def test_an_undecodable_message_gives_the_reason(payload, reason):
    with pytest.raises(BadInput, match=reason):
        decode("spanwise/bridge/deck/vibration", payload)
