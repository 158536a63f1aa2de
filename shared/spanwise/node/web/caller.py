"""Calls a Spanwise service over HTTP, and raises what it answers as the same errors."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from spanwise.errors import BY_CODE, BadInput, SpanwiseError, TooLarge, Unavailable

KEEP_ALIVE_S = 300
"""How long an idle connection is kept. It outlasts a heartbeat, since TLS handshakes are costly."""


def path(template: str, *names: object) -> str:
    """Return a path with each `{}` filled in, and the names kept as text."""
    return template.format(*(quote(str(name), safe="") for name in names))


class Caller:
    """An HTTP client of one service. `token` may be a function, called for each request."""

    def __init__(
        self, url: str, token: str | Callable[[], str], ca_file: Path | None = None
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise BadInput(f"the URL {url!r} must start with http:// or https://")
        secure = url.startswith("https://")
        self.url = url
        self._token = token
        self._http = httpx.Client(
            base_url=url,
            verify=ssl.create_default_context(cafile=ca_file) if secure else False,
            trust_env=secure,  # a proxy would read a token that is sent in the clear
            timeout=httpx.Timeout(60, connect=10),
            limits=httpx.Limits(max_connections=100, keepalive_expiry=KEEP_ALIVE_S - 10),
        )
        for needless in ("Accept", "Connection"):  # an idle link counts its bytes
            del self._http.headers[needless]
        self._http.headers["User-Agent"] = "spanwise"

    def call(self, method: str, url: str, **options: Any) -> httpx.Response:
        with self.stream(method, url, **options) as response:
            response.read()
        return response

    @contextmanager
    def stream(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        token = self._token() if callable(self._token) else self._token
        if not (token.isascii() and token.isprintable()):
            raise BadInput("the token holds characters that no token has")
        options["headers"] = {
            "Authorization": f"Bearer {token}".strip(),
            **options.get("headers", {}),
        }
        try:
            with self._http.stream(method, url, **options) as response:
                if not response.is_success:
                    response.read()
                    raise self._error(response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(
                f"no answer from {self.url}: {error or type(error).__name__}"
            ) from None

    def close(self) -> None:
        self._http.close()

    def _error(self, response: httpx.Response) -> SpanwiseError:
        """Only a Spanwise service's own refusal is final. Anything else may be a proxy's."""
        try:
            body = response.json()
            return BY_CODE[body["error"]](body["detail"])
        except (ValueError, KeyError, TypeError):
            kind = TooLarge if response.status_code == 413 else Unavailable
            return kind(f"{self.url} answered {response.status_code} {response.reason_phrase}")
