import re
import time

import pytest

from spanwise.errors import Conflict
from spanwise.mqtt import Broker, Publisher
from spanwise.signals.types import Measurement, Reading
from spanwise.signals.wire import encode
from spanwise_edge import service
from spanwise_edge.config import GatewayConfig
from support.command import spanwise, spanwise_json
from support.mail import mailbox
from support.served import credentials, serving
from support.servers import eventually, free_port
from support.visiting import sign_in, submit


def test_a_mail_links_to_a_page_whose_verdict_is_refused_once_the_crack_has_grown(
    mosquitto, tmp_path
):
    broker = Broker(port=mosquitto.port)
    settings = {
        "name": tmp_path.name,
        "data_dir": tmp_path,
        "listen": {"port": free_port()},
        "credentials": credentials(),
        "ingest": {"broker": broker, "structures": ["verdicts"]},
        "monitoring": {"limits": [{"unit": "mm", "above": 2}]},
    }

    def mail_of(mm):
        with Publisher(broker) as publisher:
            reading = Reading(time.time(), mm, "mm")
            publisher.publish(*encode(Measurement("verdicts", "crack", reading)))
        eventually(lambda: box.mails and f"{mm} mm" in box.text(-1))
        return box.text(-1)

    with mailbox() as box:
        told = {"notify": [{"url": box.url("ann"), "kinds": ["structure"]}]}
        config = GatewayConfig(**settings, incidents=told)
        with serving(service.running, config) as gateway, gateway.http(None) as pages:
            eventually(lambda: pages.get("/readyz").is_success)
            link = mail_of(2.05).split()[-1]
            page = sign_in(pages, "admin").get(link).text
            seen = re.search(r'name="seen" value="(\d+)"', page)[1]
            mail_of(7.9)
            refusal = submit(pages, f"{link}/close", verdict="confirmed", seen=seen)
            assert refusal.status_code == 409 and "7.9 mm" in refusal.text

            at = (link.rpartition("/")[2], "--url", gateway.url, "--token", "admin")
            with pytest.raises(Conflict, match="has got worse"):
                spanwise("incident", "close", *at, "false-alarm")
            seen = re.search(r"--seen (\d+)", spanwise("incident", "show", *at))[1]
            closed = spanwise_json("incident", "close", *at, "false-alarm", "--seen", seen)
            assert closed["verdict"] == "false-alarm"
            assert "notify 1" in pages.get("/notifications").text
