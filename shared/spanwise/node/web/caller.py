"""Calls a Spanwise service over HTTP, and raises what it answers as the same errors."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from spanwise.errors import BY_CODE, BadInput, SpanwiseError, TooLarge, Unavailable

KEEP_ALIVE_S = 300
"""How long an idle connection is kept. It outlasts a heartbeat, since TLS handshakes are costly."""
_TIMEOUT = httpx.Timeout(60, connect=10)
_parsed = lru_cache(64)(httpx.URL)


def path(template: str, *names: object) -> str:
    """Return a path with each `{}` filled in, and the names kept as text."""
    return template.format(*(quote(str(name), safe="") for name in names))


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for an https URL, if it names one."""
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or proxy_bypass(urlsplit(url).netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Caller:
    """An HTTP client of one service. `token` may be a function, called for each request.

    It uses httpx's transport alone. Its client adds cookies and redirects, at twice the cost.
    """

    def __init__(
        self, url: str, token: str | Callable[[], str], ca_file: Path | None = None
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise BadInput(f"the URL {url!r} must start with http:// or https://")
        secure = url.startswith("https://")
        self.url = url
        self._token = token
        self._http = httpx.HTTPTransport(
            verify=ssl.create_default_context(cafile=ca_file) if secure else False,
            proxy=_proxy_for(url) if secure else None,  # it would read a token sent in the clear
            limits=httpx.Limits(max_connections=100, keepalive_expiry=KEEP_ALIVE_S - 10),
        )

    def call(self, method: str, url: str, **options: Any) -> httpx.Response:
        with self.stream(method, url, **options) as response:
            response.read()
        return response

    @contextmanager
    def stream(
        self, method: str, url: str, timeout: float | httpx.Timeout = _TIMEOUT, **options: Any
    ) -> Iterator[httpx.Response]:
        """Yield a successful response, with its body unread. Options are `httpx.Request`'s."""
        token = self._token() if callable(self._token) else self._token
        if not (token.isascii() and token.isprintable()):
            raise BadInput("the token holds characters that no token has")
        options["headers"] = {
            "Authorization": f"Bearer {token}".strip(),
            "Accept-Encoding": "gzip",
            "User-Agent": "spanwise",
            **options.get("headers", {}),
        }
        options["extensions"] = {"timeout": httpx.Timeout(timeout).as_dict()}
        try:
            address = _parsed(f"{self.url.rstrip('/')}/{url.lstrip('/')}")
            request = httpx.Request(method, address, **options)
            with closing(self._http.handle_request(request)) as response:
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
        """Return a response's error. Only Spanwise's own is final: any other may be a proxy's."""
        try:
            body = response.json()
            return BY_CODE[body["error"]](body["detail"])
        except (ValueError, KeyError, TypeError):
            kind = TooLarge if response.status_code == 413 else Unavailable
            return kind(f"{self.url} answered {response.status_code} {response.reason_phrase}")
