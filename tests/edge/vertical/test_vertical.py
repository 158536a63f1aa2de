import base64
import json
from contextlib import ExitStack

import numpy as np
import pytest

from spanwise import Client, errors
from spanwise.node.store.database import Database
from spanwise.settings import load
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_cli.deploy.vertical import open_holder, write_example
from spanwise_edge.vertical import party, protocol
from spanwise_edge.vertical.config import HolderConfig, PartyConfig
from spanwise_edge.vertical.holder import LabelHolder
from spanwise_edge.vertical.part import read_labels, read_rows
from spanwise_edge.vertical.protocol import Gradients, Periods, Start
from support.command import spanwise_json
from support.served import serving
from support.servers import eventually, listening


@pytest.fixture
def nodes(tmp_path):
    written = write_example(tmp_path, iter(free_ports(2)), seed=1)
    config = tmp_path / "response.toml"
    config.write_text(f"steps = 150\n{config.read_text()}")
    return written


def test_the_intersection_is_exact_and_no_period_crosses_in_the_clear():
    mine, theirs = (
        1_800_000_000 + 3600 * np.arange(0, 60, 2),
        1_800_000_000 + 3600 * np.arange(0, 60, 3),
    )
    asked = []

    def ask(question):
        asked.append(question.blinded)
        return protocol.reply_to(question, theirs)

    for _ in range(2):
        assert protocol.shared_with(ask, mine, 3600).tolist() == sorted(set(mine) & set(theirs))
    assert asked[0] != asked[1]
    assert b"1800000000" not in base64.b64decode(asked[0])


def test_rows_are_averaged_by_period_and_empty_periods_are_left_out(tmp_path):
    lines = [
        "time,a,b",
        "2027-01-01T00:10Z,1,",
        "2027-01-01T00:40Z,3,5",
        "2027-01-01T01:10Z,,",
        "2027-01-01T02:10Z,7,",
    ]
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
    rows = read_rows(tmp_path / "t.csv", 3600)
    assert (rows.times - 1_798_761_600).tolist() == [0, 7200]
    np.testing.assert_array_equal(rows.values, [[2, 5], [7, np.nan]])


@pytest.mark.parametrize("header", ["b (m),a (m)", "a (mm),b (m)"])
def test_a_table_whose_columns_were_swapped_or_rescaled_is_refused(tmp_path, header):
    table, rows = tmp_path / "t.csv", "\n2027-01-01T00:10Z,1,2\n2027-01-01T01:10Z,3,5\n"
    table.write_text(f"time,a (m),b (m){rows}")
    config, database = PartyConfig(name="p", table=table), Database(None)
    start = Start(times=[1_798_761_600], step_s=3600, steps=5, lr=0.01)
    party.Party(config, database).start("h", start)
    table.write_text(f"time,{header}{rows}")
    with pytest.raises(errors.BadInput, match="columns have changed"):
        party.Party(config, database).embed("h", start)


@pytest.mark.parametrize(
    ("day", "until", "label", "refusal"),
    [
        (2, 4, "damaged,train", "line 3: it overlaps"),
        (2, 4, "healthy,test", "line 3: it overlaps"),
        (5, 4, "damaged,train", "line 3: `to` must be later"),
    ],
)
def test_spells_that_contradict_are_refused(tmp_path, day, until, label, refusal):
    spell = "2027-01-0{}T00:00Z,2027-01-0{}T00:00Z,{}\n".format
    spells = spell(1, 3, "healthy,train") + spell(day, until, label)
    (tmp_path / "labels.csv").write_text(f"from,to,label,split\n{spells}")
    with pytest.raises(errors.BadInput, match=refusal):
        read_labels(tmp_path / "labels.csv", 1_798_761_600 + 3600 * np.arange(200))


def test_three_processes_beat_the_label_holder_alone_through_a_kill(tmp_path, nodes):
    def start(node):
        stack.run(node.name, "vertical", "serve", f"{node.name}.toml")
        eventually(lambda: listening(node.port))

    with Stack(tmp_path, []) as stack, open_holder(tmp_path / "response.toml") as (holder, rows):
        for node in nodes:
            start(node)
        with pytest.raises(errors.Unavailable):
            holder.train(progress=lambda step: step == 50 and stack.stop("traffic", kill=True))
        start(nodes[1])
        resumed = []
        holder.train(progress=resumed.append)
        together = spanwise_json("vertical", "train", tmp_path / "response.toml")
        predictions = spanwise_json("vertical", "predict", tmp_path / "response.toml")[
            "predictions"
        ]
    assert resumed == list(range(51, 151))
    assert {p["label"] for p in predictions} <= {"healthy", "damaged"}
    assert 12 < len(predictions) <= 24
    alone = LabelHolder(load(HolderConfig, tmp_path / "response.toml"), rows, Database(None), {})
    alone.train()
    assert together["accuracy"] > alone.score()["accuracy"] + 0.03


def test_a_repeated_step_counts_once_and_noise_has_the_stated_spread(tmp_path, nodes):
    config, database = load(PartyConfig, tmp_path / "traffic.toml"), Database(None)
    owner = party.Party(config, database)
    times = read_rows(config.table, 3600).times[:2000].tolist()
    owner.start("h", Start(times=times, step_s=3600, steps=5, lr=0.01))
    step = Gradients(step=0, times=times[:2], values=[[1.0] * 4] * 2)
    states = [owner.embed("h", Periods(times=times)).values]
    for _ in range(2):
        owner.learn("h", step)
        states.append(owner.embed("h", Periods(times=times)).values)
    assert states[0] != states[1] == states[2]
    noisy = party.Party(config.model_copy(update={"embedding_noise": 0.3}), database)
    added = np.subtract(noisy.embed("h", Periods(times=times)).values, states[2])
    assert added.std() == pytest.approx(0.3, rel=0.06)


def test_no_label_reaches_the_other_owners(tmp_path, nodes, monkeypatch):
    sent, request = [], Client.request

    def recorded(client, *arguments, **options):
        sent.append(options["json"])
        return request(client, *arguments, **options)

    monkeypatch.setattr(Client, "request", recorded)
    path = tmp_path / "response.toml"
    path.write_text(path.read_text().replace("steps = 150", "steps = 2\nstep_s = 86400"))
    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(
                serving(party.running, load(PartyConfig, tmp_path / f"{node.name}.toml"))
            )
        spanwise_json("vertical", "train", path)
    fields = {key for message in sent for key in message}
    assert fields == {"step_s", "blinded", "times", "steps", "lr", "step", "values"}
    assert '"damaged"' not in json.dumps(sent)
