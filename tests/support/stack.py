"""The real services on loopback, as processes."""

from contextlib import contextmanager

from spanwise.settings import overlay
from spanwise_cli.deploy import plan, provision
from spanwise_cli.deploy.stack import Stack, free_ports


@contextmanager
def running_stack(folder, regions=0, gateways=0, broker_port=1, extra=None, start=True):
    """`cloud`, `region-N` and `gateway-N`, which watches `site-N`. `extra` is config by node name.

    Gateways need the port of a running broker. Use `stack.client(name)`, `.wait(check, what)`,
    `.stop(name, kill=True)`, `.start(name)` and `.log(name)`.
    """
    structures = [[f"site-{n + 1}"] for n in range(gateways)]
    ports = iter(free_ports(1 + regions + gateways))
    nodes = plan.tiers(regions, structures, ports, broker_port)
    for node in nodes:
        eager = {"parent": {"every_s": 0, "max_retry_s": 0.5, "heartbeat_s": 2}}
        node.config = overlay(node.config, eager if node.parent else {})
        if node.role == "gateway":  # or each would fetch and run a large network
            node.config = overlay(node.config, {"unusual_frames": {"enabled": False}})
        node.config = overlay(node.config, (extra or {}).get(node.name, {}))
    provision.write_folder(folder, nodes)
    with Stack(folder, nodes) as stack:
        if start:
            stack.start()
        yield stack
