import pytest

from spanwise.datasets import Dataset, Item, write_dataset
from spanwise.errors import Conflict
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.files import write_csv
from spanwise.signals.types import Measurement
from spanwise.signals.values import Label
from support.command import spanwise_json
from support.ringing import HZ, ringing, ringing_task
from support.sensors import T0
from support.stack import running_stack


def test_a_task_with_methods_runs_in_the_real_services_and_is_reported(tmp_path, mosquitto):
    method = {"scaffold": True, "proximal": 0.01, "align": "mmd", "meta_lr": 0.1}
    task = ringing_task(
        model={"hidden": 16},
        method=method,
        training={"batch_size": 4, "held_out": 0.3},
        stop={"rounds": 5},
    )
    items = []
    for number, label in enumerate([*HZ] * 2):
        items.append(Item(tmp_path / f"{number}.csv", label, str(number), None, "test"))
        write_csv(items[-1].path, ringing(HZ[label], 100 + number))
    items[0] = Item(items[0].path, items[0].label, "0", None, "train")
    write_dataset(tmp_path, Dataset("rings", "vibration", tuple(items), "healthy"))
    report = ["report", "t", tmp_path / "out", "--dir", tmp_path / "fleet"]

    with running_stack(tmp_path / "fleet", 1, 1, mosquitto.port) as stack:
        cloud = stack.client()
        cloud.create_task(task.model_dump(mode="json"))
        with pytest.raises(Conflict, match="no round yet"):
            spanwise_json(*report)
        with Publisher(Broker(port=mosquitto.port)) as publisher:
            for number, label in enumerate([*HZ] * 8):
                record = ringing(HZ[label], number, start=T0 + 10 * number)
                about = Label(task="t", label=label, start=record.start, end=record.end)
                publisher.publish(*wire.encode(Measurement("site-1", "deck", record)))
                publisher.publish(*wire.encode_label("site-1", about))

        def is_scored():
            told = cloud.status()["nodes"][-1]["status"].get("tasks", {}).get("t", {})
            return cloud.task("t")["finished"] and told.get("score") == 1

        stack.wait(is_scored, "five rounds", 120)
        result = spanwise_json(*report, "--data", tmp_path)

    assert [point["round"] for point in result["history"]] == [1, 2, 3, 4, 5]
    (site,) = result["per_site"].values()
    assert (site["served"], site["share"]) == pytest.approx((1, 1))
    assert result["federated"]["confusion"] == [[1, 0, 0], [0, 2, 0], [0, 0, 2]]
    drawn = {path.stem for path in tmp_path.glob("out/*.png")}
    assert drawn == {"history", "spread", "heat-map", "confusion", "contributions", "bytes"}
