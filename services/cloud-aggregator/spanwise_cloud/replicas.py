"""What a cloud's replicas share through Redis: model files, and a nudge when there is news.

Redis holds nothing that the database does not, so every failure here is only a delay.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from spanwise.errors import BadInput

log = logging.getLogger(__name__)
_CHANNEL = "spanwise:news"
_HOT_S = 3600


class Replicas:
    """What a cloud's replicas share through Redis."""

    def __init__(self, url: str) -> None:
        try:
            self._redis = redis.Redis.from_url(
                url, socket_timeout=2, socket_connect_timeout=0.5, retry=Retry(NoBackoff(), 1)
            )
        except ValueError as error:
            raise BadInput(f"redis_url: {error}") from None
        self._news = self._redis.pubsub(ignore_subscribe_messages=True)

    def cached(self, key: str, make: Callable[[], bytes]) -> bytes:
        name = f"spanwise:model:{key}"
        with suppress(redis.RedisError):
            if isinstance(data := self._redis.get(name), bytes):
                return data
        data = make()
        with suppress(redis.RedisError):
            self._redis.set(name, data, ex=_HOT_S)
        return data

    def announce(self) -> None:
        with suppress(redis.RedisError):
            self._redis.publish(_CHANNEL, b"")

    def listen(self, wake: Callable[[], None]) -> float:
        """Listen for the other replicas' news, as one step of a `Loop`."""
        try:
            if not self._news.subscribed:
                self._news.subscribe(_CHANNEL)
            if self._news.get_message(timeout=0.5):
                wake()
        except redis.RedisError as error:
            log.warning("Redis is away, so replicas poll the database: %s", error)
            return 5.0
        return 0.0
