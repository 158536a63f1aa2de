import numpy as np
import pytest

from spanwise.errors import BadInput, Unavailable
from spanwise.federation import reports
from spanwise.federation.office import OfficeSettings
from spanwise.federation.orders.bodies import Remark
from spanwise.federation.orders.messages import Order, Waiting
from spanwise.federation.orders.site import LimitPreview, SiteChange, SiteRollback
from spanwise.settings import parse
from spanwise_edge.archive import Archive
from spanwise_edge.config import GatewayConfig
from spanwise_edge.office.actions import Action
from spanwise_edge.office.orders import Orders
from spanwise_edge.office.preview import preview
from spanwise_edge.office.site_settings import Configured, Site
from spanwise_edge.schema import open_database
from support.sensors import T0, block, reading, tone

MAPPING = {"topic": "acme/{sensor}", "structure": "bridge", "unit": "mm", "time_at": "t"}


@pytest.fixture
def database():
    return open_database(None)


def started(database, above=2, **file):
    file.setdefault("monitoring", {"limits": [{"unit": "mrad", "above": above}]})
    config = GatewayConfig(name="gw", **file)
    stated = Configured(config.monitoring, config.ingest, config.cameras, config.structures)
    return Site(database, stated, True, lambda: T0)


def change(site, **sections):
    return site.change("eve", parse(SiteChange, {"settings": sections}, "the change"))


def bounds(site):
    return [limit.above for limit in site.configured.monitoring.limits]


def test_the_latest_change_to_a_section_wins_and_any_version_can_come_back(database):
    titled = {"bridge": {"title": "Old Bridge"}}
    change(started(database), limits=[{"unit": "mrad", "above": 5}], structures=titled)
    assert bounds(started(database)) == [5]
    site = started(database, above=3)
    assert bounds(site) == [3] and site.configured.structures["bridge"].title == "Old Bridge"
    site.roll_back("bob", SiteRollback(version=2))
    site = started(database, above=3)
    assert bounds(site) == [5]
    assert [(each["by"], each["changed"]) for each in site.versions(3)] == [
        ("bob", ["limits"]),
        ("config file", ["limits"]),
        ("eve", ["limits", "structures"]),
    ]


@pytest.mark.parametrize(
    "sections",
    [
        {"office": {"records": True}},
        {"max_epsilon": 99},
        {"parent": {"url": "https://elsewhere"}},
        {"ingest": {"folders": [{"path": "logs", "structure": "bridge"}]}},
        {"incidents": {"webhooks": []}},
        {
            "cameras": [
                {"structure": "bridge", "sensor": "c", "region": [0, 0, 1, 1], "folder": "x"}
            ]
        },
        {"mappings": [MAPPING | {"plugin": "acme:decode"}]},
        {"mappings": [MAPPING | {"topic": "#"}]},
        {"mappings": [MAPPING | {"topic": "spanwise/theirs/{sensor}"}]},
        {"structures": {"bridge": {"time_zone": "../zone"}}},
        {"structures": {"theirs": {"title": "not taken here"}}},
        {"limits": [{"unit": "mm", "above": 1, "level": "purple"}]},
    ],
)
def test_what_is_forbidden_or_unsound_changes_nothing(database, sections):
    site = started(database, ingest={"structures": ["bridge"]})
    with pytest.raises(BadInput):
        change(site, **sections)
    assert site.current()["version"] == 1 and bounds(site) == [2]


def test_the_files_plugins_and_folders_are_kept_and_never_shown(database, tmp_path):
    plugged = {"topic": "private/#", "plugin": "acme:decode"}
    preset = {"topic": "cams/{structure}/{sensor}", "preset": "camera"}
    camera = {"structure": "bridge", "sensor": "c", "region": [0, 0, 0.5, 1]}
    file = {"ingest": {"mappings": [preset, plugged]}, "cameras": [camera | {"folder": tmp_path}]}
    site = started(database, **file)
    shown = site.current()["settings"]
    assert (shown["mappings"], shown["cameras"]) == ([preset], [camera])
    change(site, mappings=[MAPPING], cameras=[camera | {"region": [0.5, 0, 1, 1]}])
    assert [m.topic for m in site.configured.ingest.mappings] == ["acme/{sensor}", "private/#"]
    assert [(c.folder, c.region) for c in site.configured.cameras] == [(tmp_path, (0.5, 0, 1, 1))]


def test_a_file_that_no_longer_fits_the_stored_limits_stops_the_start(database):
    change(started(database, monitoring={}), limits=[{"unit": "mm", "above": 1, "level": "alarm"}])
    with pytest.raises(BadInput, match="no longer fit the config file"):
        started(database, monitoring={"grades": {"levels": ["green", "red"]}})


def test_a_preview_does_not_take_volts_for_metres(database):
    archive = Archive(database)
    archive.add([reading(0, 0.5, "crack", "mm"), reading(0, 0.5, "mended", "V")])
    archive.add([reading(60, 0.5, "crack", "V"), reading(60, 0.5, "mended", "mm")])
    rows = preview(archive, LimitPreview(limits=[{"unit": "mm", "above": 3}]), 600)["channels"]
    assert [(row["channel"], row["episodes"]) for row in rows] == [("mended", 0)]


def test_a_preview_counts_episodes_in_the_limits_own_unit(database):
    widths = np.ones(100)
    widths[[10, 11, 13, 50, 90]] = 3  # one calm reading does not end an episode
    widths[70] = 2
    archive = Archive(database)
    archive.add([reading(3600 * n, mm, "crack", "mm") for n, mm in enumerate(widths)])
    archive.add(
        [block(900 * n, 9.81 + size * tone(5, 4)) for n, size in enumerate([1, 3, 1, 1, 3])]
    )
    limits = [
        {"unit": "m", "above": 0.002, "below": 0.0005},
        {"unit": "mm", "change": 1.5},
        {"unit": "m/s2", "peak": 2},
    ]
    rows = preview(archive, LimitPreview(limits=limits), clear_s=600)["channels"]
    assert [(row["rule"], row["episodes"]) for row in rows] == [
        ("above", 3),
        ("below", 0),
        ("change", 3),
        ("peak", 2),
    ]
    assert rows[0]["last"] == T0 + 90 * 3600


@pytest.mark.parametrize("dies_after_the_effect", [False, True])
def test_an_order_that_is_cut_short_takes_effect_once(database, dies_after_the_effect):
    effects, deaths = [], [Unavailable("the power is cut")]

    def apply(order, body):
        if dies_after_the_effect or not deaths:
            effects.append(order.id)
        if deaths:
            raise deaths.pop()

    named = {"gateway": "gw", "action": "acknowledge", "subject": "i", "body": {}, "by": "eve"}
    order = Order(id="a" * 24, number=1, created=0, expires=1, **named)
    actions = {"acknowledge": Action(Remark, apply, lambda order: len(effects))}

    def restart_and_take():
        taker = Orders(database, OfficeSettings(orders=True), actions)
        taker.take(Waiting(ids=[order.id], orders=[order]))

    with pytest.raises(Unavailable):
        restart_and_take()
    restart_and_take()
    with database.read() as db:
        assert reports.body_of(db, "order", "", order.id)["status"] == "done"
    assert effects == [order.id]
