"""The broker's config file: where it listens, and who may read and write which topics."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from spanwise.settings import LocalPath, Secret, Settings, is_loopback, refuse_plaintext


class Listener(Settings):
    host: str = "127.0.0.1"
    port: int = Field(1883, ge=1, le=65535)
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    plaintext: bool = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("give both cert_file and key_file")
        secure = self.cert_file is not None
        refuse_plaintext(self.host, secure, self.plaintext, "set cert_file and key_file")
        return self

    @property
    def admits_anyone(self) -> bool:
        """Whether a client needs no account: only on loopback, and without TLS."""
        return is_loopback(self.host) and self.cert_file is None


class Account(Settings):
    """A login, and the topic filters that it may subscribe and publish to."""

    name: str = Field(min_length=1)
    password: Secret
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


class BrokerConfig(Settings):
    data_dir: LocalPath = Field(Path("data/broker"), validate_default=True)
    backlog_mb: int = Field(1024, ge=1)
    """The most that is queued for one subscriber."""
    listeners: tuple[Listener, ...] = Field((Listener(),), min_length=1)
    accounts: tuple[Account, ...] = ()

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if not self.accounts and not all(each.admits_anyone for each in self.listeners):
            raise ValueError("a listener with TLS or off loopback needs [[accounts]]")
        return self


def covers(topic_filter: str, topic: str) -> bool:
    """Return whether a filter matches a topic, or all that another filter matches."""
    wanted, levels = topic_filter.split("/"), topic.split("/")
    for index, level in enumerate(wanted):
        if level == "#":
            return True
        if index == len(levels) or levels[index] == "#" or level not in ("+", levels[index]):
            return False
    return len(wanted) == len(levels)
