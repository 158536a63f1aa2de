"""Where a service is: as its callers know it, with their token, and as it listens."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from spanwise.settings import LocalPath, Secret, Settings, refuse_plaintext


class Address(Settings):
    """A service's URL, with the caller's token."""

    url: str
    token: Secret
    ca_file: LocalPath | None = None
    plaintext: bool = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the url must start with http:// or https://")
        if parts.port == 0:  # reading it also refuses one that is no number
            raise ValueError("the url's port must be 1 to 65535")
        refuse_plaintext(parts.hostname, parts.scheme == "https", self.plaintext, "use https")
        return self


class Listen(Settings):
    """Where a service listens."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    plaintext: bool = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        secure = self.cert_file is not None
        refuse_plaintext(self.host, secure, self.plaintext, "set cert_file and key_file")
        return self
