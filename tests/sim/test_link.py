import socket

import pytest

from spanwise.errors import BadInput
from spanwise_cli.deploy.stack import Stack, free_ports
from spanwise_sim.link import endpoint
from support.servers import listening


def test_the_link_passes_bytes_then_cuts_them_then_comes_back(tmp_path):
    [port] = free_ports(1)
    with socket.create_server(("127.0.0.1", 0)) as parent, Stack(tmp_path, []) as stack:
        parent.settimeout(0.2)

        def call():
            """Both ends of a new connection through the link, or None while it is down."""
            near = socket.create_connection(("127.0.0.1", port), 30)
            try:
                near.sendall(b"up")
                while (far := parent.accept()[0]).recv(2) != b"up":
                    far.close()
            except OSError:
                return near.close()
            return near, far

        target = f"127.0.0.1:{parent.getsockname()[1]}"
        stack.run("link", "link", f"127.0.0.1:{port}", target, "--up-s", 2, "--down-s", 0.5)
        stack.wait(lambda: listening(port), "the link to start")
        near, far = stack.wait(call, "the link")
        with near, far:
            far.sendall(b"down")
            assert (near.recv(4), near.recv(4), far.recv(4)) == (b"down", b"", b"")
        for end in stack.wait(call, "the link to return"):
            end.close()
        stack.processes["link"].terminate()
        assert stack.processes["link"].wait() == 0


@pytest.mark.parametrize("text", ["8000", "host:", "host:http", "host:70000"])
def test_an_address_needs_a_host_and_a_port(text):
    with pytest.raises(BadInput, match="HOST:PORT"):
        endpoint(text)
