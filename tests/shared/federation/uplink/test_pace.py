"""Days of pacing, on the real nodes under a virtual clock."""

import numpy as np
import pytest

from spanwise.durations import DAY_S
from spanwise.federation import reports
from spanwise.federation.uplink.pace import Pace, Pacing
from spanwise.federation.uplink.parent import Meter, Rate
from spanwise_cloud import registry
from spanwise_edge.uplink import gateway_uplink
from support.fleet import gateway, head, queue, tensor_fleet

HOUR_S = 3600


class Deployment:
    """Every node has the default pace and deadline, and calls every three hours."""

    def __init__(self, regions, starts_h=(0, 0)):
        self.fleet = fleet = tensor_fleet("ab", regions, merge={"deadline_s": DAY_S})
        self._starts_h = dict(zip("ab", starts_h, strict=True))
        self._trained = {}
        for node in (*fleet.regions, *fleet.gateways):
            node.uplink.keep_pace(Pacing(), fleet.clock)
        for node in fleet.gateways:
            node.work = lambda state, name=node.name: self._train(name, state)

    def _train(self, name, state):
        if (
            self._trained.get(name) != state.head
            and self.fleet.now >= self._starts_h[name] * HOUR_S
        ):
            self._trained[name] = state.head
            queue(self.fleet, name, 1)

    def run(self, hours):
        for _ in range(hours // 3):
            for region in self.fleet.regions:
                region.uplink.exchange()
            self.fleet.round()
            self.fleet.now += 3 * HOUR_S
        return self.fleet.state().progress.rounds


@pytest.mark.parametrize("regions", [0, 1, 2])
@pytest.mark.parametrize("starts_h", [(0, 0), (0, 15)])
def test_daily_nodes_make_one_whole_round_a_day(regions, starts_h):
    deployment = Deployment(regions, starts_h)
    assert deployment.run(24) == 1
    assert deployment.run(4 * 24) == 5
    assert head(deployment.fleet.cloud.database).tolist() == [5] * 4


@pytest.mark.parametrize("order", ["rollback", "pin"])
def test_an_operators_order_does_not_wait_for_the_next_day(order):
    deployment = Deployment(1)
    fleet = deployment.fleet
    assert deployment.run(54) == 3
    with fleet.cloud.database.write() as db:
        if order == "pin":
            registry.promote(db, "t", "0", True, "ann")
        else:
            registry.roll_back(db, "t", "0", "ann", fleet.now)
    deployment.run(3)
    assert (
        fleet.state(gateway(fleet, "a").database).progress.stable == fleet.state().progress.stable
    )
    assert fleet.state().progress.stable.number == (0 if order == "pin" else 4)


def test_a_daily_gateway_beside_eager_ones_fetches_once_a_day():
    fleet = tensor_fleet("ab", merge={"quorum": 1})
    daily = gateway(fleet, "b")
    daily.uplink.keep_pace(Pacing(), fleet.clock)
    gateway(fleet, "a").work = lambda state: queue(fleet, "a", 1)
    held = []
    for _ in range(9):
        fleet.round()
        fleet.now += 8 * HOUR_S
        held.append(fleet.state(daily.database).head.number)
    assert held == [1, 1, 1, 4, 4, 4, 7, 7, 7]


def test_a_restart_keeps_the_counters_and_grants_no_extra_turn_whatever_the_clock_says():
    deployment = Deployment(0)
    fleet, node = deployment.fleet, gateway(deployment.fleet, "a")
    deployment.run(6)
    before = node.uplink.traffic
    node.uplink = gateway_uplink(node.database, fleet.links["a"])
    node.uplink.keep_pace(Pacing(), lambda: fleet.now - 1e9)
    assert node.uplink.traffic == before and before.up > 0 < before.down
    node.uplink.exchange()
    assert node.uplink.traffic.up == before.up
    fleet.now += DAY_S
    assert node.uplink.has_news()
    node.uplink.exchange()
    assert node.uplink.traffic.up > before.up


def test_reports_survive_a_clock_that_jumps_either_way(monkeypatch):
    fleet = tensor_fleet("a")
    node = gateway(fleet, "a")
    for count, wall_s in enumerate([4e9, 0.0, 1.8e9]):
        monkeypatch.setattr("time.time", lambda wall_s=wall_s: wall_s)
        with node.database.write() as db:
            reports.post(db, reports.URGENT, "tilt", {"count": count})
        node.uplink.exchange()
        with fleet.cloud.database.read() as db:
            assert reports.latest(db, reports.URGENT)[0].body == {"count": count}


def pace_of(bytes_per_s=None, **settings):
    meter = Meter()
    with tensor_fleet("a").cloud.database.read() as db:
        pace = Pace(db, Pacing(**settings), meter, lambda: 0.0)
    pace.called(0.0)
    if bytes_per_s:
        meter.down.note(10**7, 10**7 / bytes_per_s)
    return pace


def test_a_slow_link_is_used_less_often_so_that_it_is_mostly_free():
    pace = pace_of(1000, every_s=HOUR_S)
    assert pace.interval_s() == HOUR_S
    pace.sent("t", 300_000)
    pace.fetched("t", 300_000)
    assert pace.interval_s() == pytest.approx(10 * 600)


def test_rounds_are_spread_to_fit_the_budget():
    pace = pace_of(every_s=0, daily_budget_mb=10)
    pace.sent("t", 2_000_000)
    assert pace.interval_s() == pytest.approx(DAY_S / 4)


@pytest.mark.parametrize(
    ("bytes_per_s", "settings", "expected"),
    [
        (None, {}, None),
        (1.25e6, {"every_s": 0}, 625_000),
        (1.25e6, {}, 10_800_000),
        (100, {}, 64_000),
        (1.25e6, {"daily_budget_mb": 1}, 400_000),
    ],
)
def test_the_allowance_follows_the_rate_and_the_budget(bytes_per_s, settings, expected):
    allowance = pace_of(bytes_per_s, **settings).allowance_bytes(upward=True, tasks=1)
    assert allowance == (expected and pytest.approx(expected))


def test_one_burst_does_not_make_a_slow_link_look_fast_but_many_do():
    rate = Rate()
    rate.note(45_000_000, 36)
    rates = [rate.note(300_000, 0.001) or rate.bytes_per_s for _ in range(14)]
    assert rates[0] < 1.5e6 and rates[-1] > 1e8 and np.all(np.diff(rates) > 0)
