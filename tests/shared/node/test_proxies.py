"""A service works behind a proxy, and with no other host to load from."""

import gzip
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from spanwise.errors import Unavailable
from spanwise.federation.uplink import http
from spanwise.node.web import caller
from support.served import served_cloud

PART = bytes(range(256)) * 100


@pytest.fixture
def proxy():
    """It compresses every download, asked or not, cuts every long poll, and stalls uploads."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            if "/parts/" in self.path:
                self.send_response(200)
                self.send_header("Content-Encoding", "gzip")
                self.end_headers()
                self.wfile.write(gzip.compress(PART))

        def do_PUT(self):
            time.sleep(0.4)
            server.paths.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(201)
            self.end_headers()

        def do_CONNECT(self):
            server.paths.append(self.path)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        server.parent = http.HttpParent(f"http://127.0.0.1:{server.server_port}", "token")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_that_a_proxy_compresses_arrives_whole(proxy):
    assert b"".join(proxy.parent.download("t", "fixed", 0)) == PART


def test_an_upload_may_stall_for_longer_than_connecting_may_take(proxy, monkeypatch):
    monkeypatch.setattr(caller, "_CONNECT_S", 0.1)
    proxy.parent.seed("t", "0" * 64, bytes(20_000_000), 0)
    assert proxy.paths == [20_000_000]


def test_long_polls_get_shorter_once_one_is_cut(proxy, monkeypatch):
    monkeypatch.setattr(http, "SHORT_WATCH_S", 0.0)
    for _ in range(2):
        with pytest.raises(Unavailable):
            proxy.parent.watch(0)
    assert [path.rpartition("=")[2] for path in proxy.paths] == ["200.0", "0.0"]


@pytest.mark.parametrize(
    ("scheme", "exempt", "is_used"),
    [("https", "", True), ("https", "127.0.0.1", False), ("http", "", False)],
)
def test_only_https_uses_the_environments_proxy(proxy, monkeypatch, scheme, exempt, is_used):
    for name in ("https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("no_proxy", exempt)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Unavailable):
            http.HttpParent(f"{scheme}://{address}", "token").watch(0)
    assert proxy.paths == [address] * is_used


@pytest.mark.parametrize(
    ("headers", "secure"),
    [({}, False), ({"X-Forwarded-Proto": "https"}, True), ({"Origin": "https://hq.example"}, True)],
)
def test_the_cookie_is_secure_behind_a_tls_proxy(tmp_path, headers, secure):
    with served_cloud(tmp_path) as cloud, cloud.http(None) as browser:
        cookie = browser.get("/login", headers=headers).headers["set-cookie"]
    assert ("; secure" in cookie.lower()) == secure


def test_the_api_page_loads_only_from_the_service(tmp_path):
    with served_cloud(tmp_path) as cloud, cloud.http() as browser:
        links = re.findall(r'(?:src|href)="([^"]+)"', browser.get("/docs").text)
        assert len(links) == 3 and all(link.startswith("/swagger/") for link in links)
        assert [browser.get(link).status_code for link in links] == [200] * 3
