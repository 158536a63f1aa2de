"""The watch on a running gateway.

`arrivals` judges each message as it comes, through its structure's `sentry`. The `monitor` then
gives each `site` a turn at what is stored, saves it, and reports it.
"""

from spanwise_edge.monitoring.live.monitor import Monitor

__all__ = ["Monitor"]
