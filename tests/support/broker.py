"""`spanwise broker`, with a subscriber that notes what it delivers."""

import threading
from contextlib import contextmanager

from spanwise.mqtt import Broker, new_client
from support.servers import Embedded


class Watched(Embedded):
    @property
    def settings(self):
        return Broker(port=self.port)

    @contextmanager
    def subscribed(self, session=None, before_each=lambda: None, topic="spanwise/#"):
        """The (topic, payload) of each message that arrives meanwhile."""
        received, ready = [], threading.Event()

        def take(client, _, message):
            before_each()
            received.append((message.topic, message.payload))
            if session:
                client.ack(message.mid, message.qos)

        client = new_client(self.settings, session)
        client.on_message, client.on_subscribe = take, lambda *_: ready.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe(topic, qos=1)
        client.loop_start()
        try:
            assert ready.wait(30)
            yield received
        finally:
            client.disconnect()
            client.loop_stop()
