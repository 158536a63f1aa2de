"""Calls a Spanwise service over HTTP, and raises what it answers as the same errors.

It uses urllib3, which takes under half of httpx's time for a call or for a large model.
"""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from json import dumps
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection

from spanwise.errors import BY_CODE, BadInput, SpanwiseError, TooLarge, Unavailable

KEEP_ALIVE_S = 300
"""How long an idle connection is kept. It outlasts a heartbeat, since TLS handshakes are costly."""
_CONNECT_S = 10.0
_SILENCE_S = 60.0
_MOST_CONNECTIONS = 100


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
        self.url = url
        self._token = token
        try:
            self._pool, self._prefix = _pool(url, ca_file), urlsplit(url).path.rstrip("/")
        except urllib3.exceptions.LocationValueError as error:
            raise BadInput(f"cannot call {url!r}: {error}") from None

    def call(self, method: str, url: str, **options: Any) -> BaseHTTPResponse:
        """Return a successful response, whose body is its `data`. Options are those of `stream`."""
        with self.stream(method, url, **options) as response:
            response.read(cache_content=True)
        return response

    @contextmanager
    def stream(
        self,
        method: str,
        url: str,
        content: str | bytes | Iterable[bytes | memoryview] | None = None,
        json: Any = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = _SILENCE_S,
    ) -> Iterator[BaseHTTPResponse]:
        """Yield a successful response, with its body unread. `timeout` is the longest silence."""
        token = self._token() if callable(self._token) else self._token
        if not (token.isascii() and token.isprintable()):
            raise BadInput("the token holds characters that no token has")
        sent = {"Authorization": f"Bearer {token}".strip(), "User-Agent": "spanwise"}
        sent["Accept-Encoding"] = "gzip"
        if json is not None:
            content = dumps(json, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
            sent["Content-Type"] = "application/json"
        if params:
            query = {name: "" if value is None else value for name, value in params.items()}
            url += ("&" if "?" in url else "?") + urlencode(query, doseq=True)
        try:
            response = self._pool.urlopen(
                method,
                f"{self._prefix}/{url.lstrip('/')}",
                content,  # type: ignore[arg-type]
                {**sent, **(headers or {})},
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(connect=_CONNECT_S, read=timeout),
                preload_content=False,
            )
            try:
                if not 200 <= response.status < 300:
                    raise self._error(response)
                yield response
            finally:
                response.close()  # and its connection, unless the body was read to its end
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error.args[-1]
            raise Unavailable(f"no answer from {self.url}: {cause}") from None

    def close(self) -> None:
        self._pool.close()

    def _error(self, response: BaseHTTPResponse) -> SpanwiseError:
        """Return a response's error. Only Spanwise's own is final: any other may be a proxy's."""
        try:
            body = response.json()
            return BY_CODE[body["error"]](body["detail"])
        except (ValueError, KeyError, TypeError):
            kind = TooLarge if response.status == 413 else Unavailable
            return kind(f"{self.url} answered {response.status} {response.reason}")


class _Connection(HTTPConnection):
    """A connection that suits a slow link, and routers that forget an idle connection."""

    _used_at = 0.0

    def send(self, data: Any) -> None:
        """Limit each silence, where urllib3 would limit the time for all of `data`."""
        if self.sock is None:
            self.connect()
        self.sock.settimeout(_SILENCE_S)
        rest = memoryview(data)
        while rest:
            rest = rest[self.sock.send(rest) :]
        self._used_at = time.monotonic()

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._used_at < KEEP_ALIVE_S - 10 and super().is_connected


class _TlsConnection(_Connection, HTTPSConnection):
    """The same, over TLS."""


def _pool(url: str, ca_file: Path | None) -> urllib3.HTTPConnectionPool:
    """Return a service's connections. Only https uses a proxy, which could read a plain token."""
    is_secure = url.startswith("https://")
    options: dict[str, Any] = {"maxsize": _MOST_CONNECTIONS}
    if is_secure:
        options["ssl_context"] = ssl.create_default_context(cafile=ca_file)
    if is_secure and (proxy := _proxy_for(url)):
        login = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        manager: urllib3.PoolManager = urllib3.ProxyManager(
            proxy.url, proxy_headers=login, **options
        )
    else:
        manager = urllib3.PoolManager(**options)
    pool = manager.connection_from_url(url)
    pool.ConnectionCls = _TlsConnection if is_secure else _Connection
    return pool


def _proxy_for(url: str) -> urllib3.util.Url | None:
    """Return the proxy that the environment names for an https URL, if it names one."""
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or proxy_bypass(urlsplit(url).netloc):
        return None
    return urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
