"""What is written for an owner's own Mosquitto."""

import pytest

from spanwise.mqtt import new_client
from support.broker import Watched
from support.command import spanwise
from support.servers import eventually, program


class OwnMosquitto(Watched):
    def command(self):
        config = self.folder / "mosquitto.conf"
        if not config.exists():
            spanwise("init", self.folder, "--broker-port", self.port)
            with config.open("a") as file:  # Debian's own file says where to save, and as whom
                file.write(f"user root\npersistence_location {self.folder}/\n")
        return [program("mosquitto"), "-c", config]


@pytest.fixture
def broker():
    with OwnMosquitto() as server:
        yield server


def test_the_config_from_init_keeps_qos_0_for_an_absent_gateway_through_a_restart(broker):
    def publish(payload):
        sensor = new_client(broker.settings)
        sensor.connect("127.0.0.1", broker.port)
        sensor.loop_start()
        sensor.publish("v3/app@ttn/up", payload, qos=0)
        sensor.publish("flush", b"", qos=1).wait_for_publish(30)
        sensor.disconnect()
        sensor.loop_stop()

    with broker.subscribed("gateway", topic="v3/#"):
        pass
    publish(b"before")
    broker.stop()
    broker.start()
    publish(b"after")
    with broker.subscribed("gateway", topic="v3/#") as received:
        eventually(lambda: len(received) == 2, 10)
    assert [payload for _, payload in received] == [b"before", b"after"]


def test_a_plans_access_list_lets_mapped_topics_through(tmp_path):
    (tmp_path / "plan.toml").write_text("""
        nodes.cloud.role = "cloud"
        [nodes.yard]
        role = "gateway"
        structures = ["yard"]
        config.ingest.mappings = [
            { topic = "rigs/{sensor}", structure = "yard", clock = "arrival", unit = "mm" },
        ]
        [mosquitto]
        uid = 1883
        sensor_port = 8883
        gateway_port = 8884
        sensors = [{ structure = "yard", sensor = "gauge", topics = ["rigs/gauge"] }]""")
    spanwise("provision", tmp_path / "plan.toml", tmp_path / "fleet")
    lines = (tmp_path / "fleet/mosquitto/acl").read_text().splitlines()
    assert {"topic read rigs/+", "topic write rigs/gauge"} <= set(lines)
