"""A monitoring gateway loads no library that it can spare, so it fits a small computer."""

import subprocess
import sys

HEAVY = {"torch", "matplotlib", "pyarrow", "apprise", "huggingface_hub", "cryptography"}
HEAVY |= {"psycopg", "redis", "amqtt", "scipy.signal", "scipy.stats", "scipy.optimize"}
HEAVY |= {"pygments", "watchfiles", "rich", "google.protobuf"}

MONITORING = """
import sys, time
import numpy as np
import spanwise_cli.main
from spanwise.mqtt import Broker, Publisher
from spanwise.signals import wire
from spanwise.signals.types import Measurement, Record
from spanwise_edge.memory import without_optional_libraries

with without_optional_libraries():
    from spanwise_edge import service
    from spanwise_edge.config import GatewayConfig

broker = Broker(port=int(sys.argv[2]))
config = GatewayConfig(name="north", data_dir=sys.argv[1], ingest={"broker": broker})
samples = np.random.default_rng(0).normal(size=(2, 6600))
block = Record(time.time() - 1320, 5, ("y", "z"), ("g", "g"), samples)
with service.running(config) as app, Publisher(broker) as publisher:
    publisher.publish(*wire.encode(Measurement("lean", "deck", block)), retain=True)
    while True:
        time.sleep(0.1)
        with app.state.database.read() as db:
            if db.exec_driver_sql("SELECT 1 FROM watched_structures").first():
                break
print(*sys.modules)
"""


def test_a_gateway_that_only_monitors_imports_no_heavy_library(tmp_path, mosquitto):
    command = [sys.executable, "-c", MONITORING, str(tmp_path), str(mosquitto.port)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert not HEAVY & set(ran.stdout.split())
