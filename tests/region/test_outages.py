import numpy as np
import pytest

from spanwise.federation.aggregator import status
from support.fleet import gateway, head, play, queue, tensor_fleet


def test_a_region_merges_and_publishes_with_the_cloud_away_and_then_rejoins():
    fleet = tensor_fleet("ab", regions=1)
    for _ in range(3):
        assert play(fleet, {"a": (1.5, 1), "b": (2.5, 1)}, cut=["region-1"]).tolist() == [0] * 4
    [region] = fleet.regions
    assert head(region.database).tolist() == [6] * 4
    assert fleet.state(region.database).head.publisher == "region-1"
    assert play(fleet, {}).tolist() == [6] * 4
    with fleet.cloud.database.read() as db:
        assert len(status.version_history(db, "t", "cloud", 10)) == 2
    assert play(fleet, {"a": (1, 1), "b": (1, 1)}).tolist() == [7] * 4
    assert fleet.state(gateway(fleet, "a").database).head.publisher == "cloud"


def test_a_week_of_training_at_a_regions_gateway_is_not_replayed_as_one_round():
    fleet = tensor_fleet("ab", regions=2, size=2, merge={"clip": 0})
    queue(fleet, "b", [0, 8], rounds=7)
    play(fleet, {"a": ([1, 0], 1)})
    for _ in range(12):
        merged = play(fleet, {"a": ([1, 0], 1)}, cut=["b"])
    assert merged[1] == pytest.approx(8 - 4 * 0.75**12)


def test_fifty_sites_at_a_quorum_of_one_reach_their_mean():
    names = [f"site-{n}" for n in range(50)]
    targets = dict(zip(names, np.linspace(0, 2, 50), strict=True))
    fleet = tensor_fleet(names, merge={"quorum": 1})
    for node in fleet.gateways:
        node.work = lambda _, node=node: queue(
            fleet, node.name, targets[node.name] - head(node.database)
        )
    for _ in range(4):
        fleet.round(brief=names)
    assert head(fleet.cloud.database) == pytest.approx(1, abs=0.15)


def test_a_clock_that_is_put_back_does_not_hold_a_deadline():
    fleet = tensor_fleet("ab")
    fleet.now = 1e9
    queue(fleet, "a", 1)
    gateway(fleet, "b").uplink.exchange()
    gateway(fleet, "a").uplink.exchange()
    fleet.cloud.tick()
    assert fleet.state().head.number == 0
    fleet.now = 0
    fleet.cloud.tick()
    assert fleet.state().head.number == 1
