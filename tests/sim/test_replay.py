import json
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from spanwise.datasets import load_dataset
from spanwise.errors import BadInput
from spanwise.signals import wire
from spanwise.signals.types import Measurement
from spanwise_sim.config import Replay, SimulatorConfig
from spanwise_sim.datasets import generate
from spanwise_sim.replay import DatasetReplay
from spanwise_sim.simulator import simulate
from support.servers import eventually


def replayed(folder, **options):
    messages = list(DatasetReplay(Replay(data=folder, **options)).messages())
    measurements = [m for m in messages if isinstance(m, Measurement)]
    return measurements, [m[1] for m in messages if isinstance(m, tuple)]


def recordings(folder, header, rows):
    (folder / "dataset.toml").write_text('kind = "vibration"\nnormal = "ok"\n')
    (folder / "manifest.csv").write_text("file,label,group,split\na.csv,ok,g,train\n")
    lines = (f"{row / 100},{row % 1000},1" for row in range(rows))
    (folder / "a.csv").write_text("\n".join([f"time (s),{header}", *lines]))
    return folder


def test_the_command_counts_what_arrives_and_a_rerun_is_identical(broker, tmp_path):
    generate("spans", tmp_path / "spans", sites=2)
    generate("lining", tmp_path / "lining", sites=2)
    config = tmp_path / "sim.toml"
    config.write_text(
        f"[broker]\nport = {broker.port}\n"
        '[[replay]]\ndata = "spans"\ntask = "state"\n'
        '[[replay]]\ndata = "lining"\ntask = "defects"\n'
    )
    command = [sys.executable, "-m", "spanwise_cli", "simulate", config, "--json"]
    with broker.subscribed() as received:
        runs = [subprocess.run(command, capture_output=True, check=True) for _ in range(2)]
        eventually(lambda: len(received) == 2160)
    assert json.loads(runs[0].stdout)["structures"] == {
        "site-1": {"measurements": 270, "labels": 270},
        "site-2": {"measurements": 270, "labels": 270},
    }
    assert received[:1080] == received[1080:]
    assert sum(isinstance(wire.decode(*m, now=0), Measurement) for m in received[:1080]) == 540


def test_each_label_covers_exactly_its_own_recording(data):
    dataset = load_dataset(data / "beam")
    items = [item for item in dataset.items if item.split == "train"]
    measurements, labels = replayed(data / "beam", task="beam", structure="rig")
    assert {m.structure for m in measurements} == {"rig"}
    for item, measurement, label in zip(items, measurements, labels, strict=True):
        record = measurement.value
        assert np.array_equal(record.samples, dataset.read(item).samples)
        assert (label.label, label.group) == (item.label, item.group)
        assert (label.start, label.end) == (record.start, record.end)
    assert all(a.end < b.start for a, b in pairwise(labels))


def test_two_splits_of_one_structure_never_share_a_time(data):
    train, test = (replayed(data / "beam", task="t", split=s)[1] for s in ("train", "test"))
    assert train[-1].end < test[0].start or test[-1].end < train[0].start


def test_changed_recordings_do_not_land_on_the_old_ones(tmp_path):
    (old,), (new,) = (replayed(recordings(tmp_path, "x,y", n), task="t")[1] for n in (10, 11))
    assert old.end < new.start or new.end < old.start


def test_response_records_go_to_their_sites_with_no_labels(data):
    measurements, labels = replayed(data / "bridge-earthquakes", task="t", split="all")
    assert len(measurements) == 53 and len({m.structure for m in measurements}) == 6
    assert labels == []


def test_the_parts_of_a_fused_event_lie_under_one_label(tmp_path):
    folder = generate("tunnels", tmp_path, sites=1)
    measurements, labels = replayed(folder, task="grade", split="test")
    first = [m for m in measurements if labels[0].start <= when(m) < labels[0].end]
    assert len(labels) == 20 and len(measurements) == 20 * len(first)
    assert Counter(m.sensor for m in first) == Counter(
        accel=1, camera=1, temperature=4, convergence=4, seepage=4
    )


def when(measurement):
    return getattr(measurement.value, "t", None) or measurement.value.start


def test_a_long_file_goes_in_blocks_that_join(tmp_path):
    measurements, (label,) = replayed(recordings(tmp_path, "x (g),y (g)", 130_000), task="t")
    first, second = (m.value for m in measurements)
    assert second.start == pytest.approx(first.end, abs=1e-5)
    assert np.array_equal(np.r_[first.samples[0], second.samples[0]], np.arange(130_000) % 1000)
    assert label.end - label.start == pytest.approx(1300)


def test_names_and_units_that_a_gateway_would_refuse_are_made_acceptable(tmp_path):
    (measurement,), _ = replayed(recordings(tmp_path, "pier #1 (g),y", 10))
    record = wire.decode(*wire.encode(measurement), now=0).value
    assert (record.channels, record.units) == (("pier _1", "y"), ("g", "raw"))


def test_an_empty_split_is_refused(tmp_path):
    with pytest.raises(BadInput, match="nothing in its test split"):
        replayed(recordings(tmp_path, "x,y", 10), split="test")


def test_an_image_is_sent_once_with_a_label_for_each_task(broker, tmp_path):
    folder = generate("lining", tmp_path, sites=1)
    entries = [Replay(data=folder, task=task, split="test") for task in ("a", "b", "a")]
    counts = simulate(SimulatorConfig(broker=broker.settings, replay=entries))
    assert counts == {"site-1": {"measurements": 48, "labels": 96}}


def test_a_live_hour_reaches_a_subscriber_at_speed(broker):
    structure = {"name": "tube", "kind": "tunnel", "block_s": 60, "image_every_s": 600}
    config = SimulatorConfig(
        broker=broker.settings, structures=[structure], speed=1e5, duration_s=3600
    )
    with broker.subscribed() as received:
        assert simulate(config) == {"tube": {"measurements": 60 + 3 * 61 + 7, "labels": 0}}
        eventually(lambda: len(received) == 250)
