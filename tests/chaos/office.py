"""The orders that people give while the faults strike."""

import time
from contextlib import suppress

from spanwise.errors import SpanwiseError
from spanwise.node.loops import Loop


class Office(Loop):
    """Each order stores a condition class that is unlike any other, so a repeat would show."""

    def __init__(self, arena):
        super().__init__("office", self._order)
        self.acknowledged = []
        self._arena = arena

    def _order(self):
        cloud = self._arena.stack.client()
        for place in range(len(self._arena.named("gateway"))):
            route = f"/v1/structures/site-{place + 1}/conditions"
            body = {"condition_class": str(time.monotonic_ns())}
            with suppress(SpanwiseError):
                self.acknowledged.append(cloud.request("POST", route, json=body)["id"])
        return 0.5
