import numpy as np
import pytest
import sqlalchemy as sa
from pydantic import ValidationError
from scipy.stats import chisquare

from spanwise.errors import BadInput, Forbidden, Unavailable
from spanwise.federation import deletion, payload
from spanwise.federation.aggregator.cohorts import cohort
from spanwise.federation.model_file import ModelDescription, ModelFile
from spanwise.federation.secure import messages, primitives
from spanwise.federation.secure.messages import CohortView, Move
from spanwise.federation.secure.schemes.masks import Masks
from spanwise.federation.update import Update
from spanwise.federation.uplink import pending
from spanwise.node.access import accounts
from spanwise.node.store.schema import blobs, state
from spanwise_cloud import registry
from spanwise_lab.experiment.fleet import Fleet, regions_for
from support.fleet import gateway, head, play, queue, tensor_fleet, tensor_task

SCHEMES = ["masks", "shamir", "ckks"]
STEPS = {"deal": "letters", "upload": "piece", "reveal": "shares"}


def secure_fleet(sites, scheme="masks", regions=0, size=4, rule="fedavg"):
    return tensor_fleet(sites, regions, size, secure={"scheme": scheme}, merge={"rule": rule})


def random_updates(sites, size=4):
    rng = np.random.default_rng(0)
    return {
        site: (rng.normal(size=size).astype("f4"), 10.0 + 7 * n) for n, site in enumerate(sites)
    }


def mean(updates, sites):
    deltas, weights = zip(*(updates[site] for site in sites), strict=True)
    return np.average(np.float64(deltas), axis=0, weights=weights)


def tap(fleet, site, relay):
    """`relay(move, parts, send)` stands in the site's link, and returns the view and its parts."""
    link = fleet.links[site]
    confer = link.confer

    def send(move, parts=()):
        return messages.unpack(CohortView, confer("t", messages.pack(move, parts)))

    link.confer = lambda _, data: messages.pack(*relay(*messages.unpack(Move, data), send))
    return send


def lose_at(fleet, site, step, piece=0):
    """The link fails from that step until the next round. Returns the moves that were lost."""
    lost = []

    def relay(move, parts, send):
        if getattr(move, STEPS[step]) is not None and move.piece in (None, piece) and not lost:
            lost.append((move, parts, send))
            fleet.links[site].up = False
        return send(move, parts)

    tap(fleet, site, relay)
    return lost


def waiting_for(fleet):
    state = fleet.state()
    with fleet.cloud.database.read() as db:
        return fleet.cloud.waiting_for(db, state)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_two_regions_give_the_plain_weighted_mean_round_after_round(scheme):
    size = {"masks": 300_000, "shamir": 70_000, "ckks": 33_000}[scheme]  # more than one piece
    fleet, updates = secure_fleet("abcdef", scheme, 2, size), random_updates("abcdef", size)
    for rounds in (1, 2):
        assert np.abs(play(fleet, updates) - rounds * mean(updates, "abcdef")).max() < 2e-6
    for node in (*fleet.regions, *fleet.gateways):
        with node.database.read() as db:
            names = list(db.scalars(sa.select(blobs.c.name)))
        assert not [n for n in names if n.startswith(("slot", "secure/cohort", "secure/update"))]


@pytest.mark.parametrize(
    ("scheme", "steps", "counted"),
    [
        ("masks", {"a": "deal", "d": "deal"}, "bcef"),
        ("masks", {"b": "upload", "f": "upload"}, "acde"),
        ("masks", {"a": "reveal", "c": "reveal"}, "abcdef"),
        ("masks", {"c": "deal", "d": "upload"}, "abef"),
        ("masks", {"a": "upload", "e": "reveal"}, "bcdef"),
        ("shamir", {"a": "upload", "e": "upload"}, "bcdf"),
        ("ckks", {"a": "upload", "e": "upload"}, "bcdf"),
    ],
)
def test_dropouts_leave_the_mean_of_those_who_delivered(scheme, steps, counted):
    fleet, updates = secure_fleet("abcdef", scheme), random_updates("abcdef")
    for site, step in steps.items():
        lose_at(fleet, site, step)
    assert play(fleet, updates) == pytest.approx(mean(updates, counted), abs=3e-7)


@pytest.mark.parametrize("step", STEPS)
def test_with_too_many_dropouts_nothing_opens_and_the_rest_start_again(step):
    fleet, updates = secure_fleet("abcdef"), random_updates("abcdef")
    for site in "ace":
        lose_at(fleet, site, step)
    assert play(fleet, updates) == pytest.approx(mean(updates, "bdf"), abs=3e-7)
    assert fleet.state().head.number == 1


def test_two_sites_are_never_summed_and_status_says_why():
    fleet, updates = secure_fleet("abc"), random_updates("abc")
    assert not play(fleet, updates, cut="c").any()
    assert waiting_for(fleet) == "a cohort of 3 or more: 2 have an update; waiting for c"
    assert play(fleet, {"c": updates["c"]}) == pytest.approx(mean(updates, "abc"), abs=3e-7)


def test_the_cloud_does_not_wait_for_a_region_that_is_too_small():
    fleet, updates = secure_fleet("abcde", regions=2), random_updates("abcde")
    fleet.round()
    assert fleet.state(fleet.regions[1].database).progress.idle
    assert play(fleet, updates) == pytest.approx(mean(updates, "abc"), abs=3e-7)


def test_an_update_that_comes_late_is_not_taken_and_stays_under_its_own_mask():
    fleet, size = secure_fleet("abcd", size=20_000), 20_000
    lost, revealed, late = lose_at(fleet, "d", "upload"), [], []

    def relay(move, parts, send):
        if move.shares and not late:
            fleet.links["d"].up = True
            late.append(lost[0][2](*lost[0][:2])[0].wanted)
            fleet.links["d"].up = False
            with fleet.cloud.database.read() as db:
                revealed.append(cohort.load(db, "t").cohort)
        revealed.append(move.shares)
        return send(move, parts)

    for site in "abc":
        tap(fleet, site, relay)
    model = play(fleet, {"a": (1, 1), "b": (2, 1), "c": (3, 1), "d": (0, 1)})
    assert model == pytest.approx(np.full(size, 2.0))
    assert late == ["join"]

    # All that the aggregator was told of d gives its pair masks, and not its own.
    roster = next(item for item in revealed if isinstance(item, cohort.Cohort)).roster
    shares = dict(zip("abc", (item for item in revealed if isinstance(item, dict)), strict=True))
    scheme = Masks(fleet.task.secure, roster, [])
    with pytest.raises(BadInput, match="do not give the key"):
        scheme._rebuild("d", "own", shares)
    added, subtracted = scheme._pair_keys("d", scheme._rebuild("d", "pairs", shares), "abc")
    left = primitives.Mask(subtracted, added).apply(np.frombuffer(lost[0][1][0], "<i4").copy(), 0)
    assert chisquare(np.bincount(left.view(np.uint8))).pvalue > 1e-9


@pytest.mark.parametrize(
    ("survivors", "reason"), [("abc", "asked twice"), ("ab", "2 members left, and needs 3")]
)
def test_a_member_reveals_for_one_sufficient_list_of_survivors_only(survivors, reason, caplog):
    fleet, sent = secure_fleet("abcd"), []

    def relay(move, parts, send):
        if move.shares:
            sent.append(move.shares)
            raise Unavailable("the answer was lost")
        view, parts = send(move, parts)
        if view.wanted == "reveal" and sent:
            roster = view.roster.model_copy(update={"survivors": list(survivors)})
            view = view.model_copy(update={"roster": roster})
        return view, parts

    tap(fleet, "a", relay)
    lose_at(fleet, "b", "reveal")
    for site in "abcd":
        queue(fleet, site, 1.0)
        gateway(fleet, site).uplink.exchange()
    fleet.cohorts.settle()
    gateway(fleet, "a").uplink.exchange()
    assert len(sent) == 1
    assert reason in caplog.text


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_lost_answer_to_every_move_changes_nothing(scheme):
    fleet, updates = secure_fleet("abc", scheme), random_updates("abc")
    tap(fleet, "a", lambda move, parts, send: (send(move, parts), send(move, parts))[1])
    assert play(fleet, updates) == pytest.approx(mean(updates, "abc"), abs=3e-7)


def test_a_cut_upload_goes_on_from_its_next_piece():
    fleet, sent = secure_fleet("abc", size=600_000), []
    tap(fleet, "a", lambda move, parts, send: (send(move, parts), sent.append(move.piece))[0])
    lose_at(fleet, "a", "upload", piece=2)
    for site in "abc":
        queue(fleet, site, 1.0)
        gateway(fleet, site).uplink.exchange()
    fleet.cohorts.settle()
    assert waiting_for(fleet) == "a to upload, in a cohort of 3"
    assert play(fleet, {}) == pytest.approx(np.ones(600_000))
    assert [piece for piece in sent if piece is not None] == [0, 1, 2]


def test_a_plain_update_is_refused():
    fleet = secure_fleet("abc")
    plain = payload.pack(Update(base=fleet.state().head, weight=1), {"w": np.ones(4, "f4")})
    with pytest.raises(Forbidden, match="no plain update"):
        fleet.cloud.accept(fleet.links["a"].connect(), "t", plain)


def test_only_the_listed_fields_leave_a_gateway():
    fleet = secure_fleet("abc")
    queue(fleet, "a", [3.0, 0, 0, 0], weight=12, metrics={"loss": 0.3})
    gateway(fleet, "a").uplink.exchange()
    with fleet.cloud.database.read() as db:
        told = cohort.load(db, "t").entries["a"].model_dump(exclude_defaults=True)
    assert told.keys() == {"ticket", "keys", "update", "norm", "peaks", "stamps"}
    assert told["update"].keys() == {"base", "weight"}
    assert (told["peaks"], told["norm"]) == ([4.0], 2**1.75)


def test_one_huge_update_is_clipped_and_one_huge_weight_capped():
    fleet = secure_fleet("abcd", size=1, rule="slots")
    model = play(fleet, {"a": (1, 1), "b": (1, 1), "c": (1, 1), "d": (-(2.0**40), 1e9)})
    assert model == pytest.approx([(3 * 1 + 3 * -6) / 6])  # a large site may go 3 × 2 lengths


def test_a_stale_update_is_pulled_as_in_a_plain_merge():
    results = []
    for secure in ({}, {"scheme": "masks"}):
        fleet = tensor_fleet("abcd", secure=secure, merge={"rule": "fedavg"})
        play(fleet, random_updates("abcd"), cut="d")  # d's update waits, on version 0
        results.append(play(fleet, random_updates("abc")))
    assert results[1] == pytest.approx(results[0], abs=1e-6)


def test_statistics_are_summed_again_only_when_three_sites_have_new_ones():
    first = ModelFile(
        ModelDescription(), {"w": np.zeros(1, "f4"), "statistics.m": np.zeros(1, "f4")}
    )
    fleet = Fleet(tensor_task(secure={"scheme": "masks"}), first, list("abcd"), 0)

    def statistic(*values, **links):
        updates = {site: ([1e-6, value], 1) for site, value in zip("abcd", values, strict=True)}
        return play(fleet, updates, **links)[1]

    assert statistic(1e3, 2e3, 3e3, 6e3) == pytest.approx(3e3)
    assert statistic(1e3, 2e3, 3e3, 6e3, cut="d") == pytest.approx(3e3)  # 2e3 would give d away
    assert statistic(5e3, 6e3, 3e3, 6e3) == pytest.approx(3e3)
    assert statistic(5e3, 6e3, 7e3, 6e3) == pytest.approx(6e3)
    assert head(fleet.cloud.database)[0] == pytest.approx(4e-6, rel=0.1)


def test_a_rollback_ends_the_cohort_and_its_updates():
    fleet = secure_fleet("abc")
    lose_at(fleet, "a", "upload")
    for site in "abc":
        queue(fleet, site, 9.0)
        gateway(fleet, site).uplink.exchange()
    fleet.cohorts.settle()
    with fleet.cloud.database.write() as db:
        registry.roll_back(db, "t", "0", "operator", fleet.now)
    assert not play(fleet, {}).any()
    for node in fleet.gateways:
        with node.database.read() as db:
            assert pending.load(db, "t").attempt is None
    assert play(fleet, dict.fromkeys("abc", (1, 1))) == pytest.approx([1] * 4)


def test_a_damaged_piece_makes_no_version():
    fleet = secure_fleet("abc", size=200)
    noise = np.random.default_rng(0).bytes(800)
    tap(fleet, "a", lambda move, parts, send: send(move, [noise] if parts else []))
    assert not play(fleet, dict.fromkeys("abc", (1, 1))).any()
    assert "could not be opened" in waiting_for(fleet)


@pytest.mark.parametrize("down", [0, 1, 2])
def test_any_two_of_three_servers_open_the_sum(down):
    fleet, updates = secure_fleet("abc", "shamir"), random_updates("abc")

    def fail(*_):
        raise Unavailable("down")

    fleet.cohorts.holders[0][down].open = fail
    assert play(fleet, updates) == pytest.approx(mean(updates, "abc"), abs=3e-7)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"secure": {"least": 2}}, "needs 3 sites"),
        ({"secure": {"servers_needed": 1}}, "no server opens an update alone"),
        ({"merge": {"quorum": 1}}, "synchronous"),
        ({"merge": {"sample": 0.5}}, "changing cohorts"),
        ({"merge": {"rule": "median"}}, "cloud_merge"),
        ({"compression": {"codec": "top-k"}}, "summed unseen"),
    ],
)
def test_what_would_expose_a_site_is_refused(settings, reason):
    with pytest.raises(ValidationError, match=reason):
        tensor_task(**settings | {"secure": {"scheme": "masks"} | settings.get("secure", {})})


def test_an_experiment_has_no_region_without_a_cohort():
    masks, shamir = (tensor_task(secure={"scheme": scheme}) for scheme in ("masks", "shamir"))
    assert regions_for(masks, 4, 2, chosen=False) == 1
    assert regions_for(shamir, 6, 3, chosen=True) == 2
    with pytest.raises(BadInput, match="4 sites fill 1, not 2"):
        regions_for(masks, 4, 2, chosen=True)
    with pytest.raises(BadInput, match="3 sites or more"):
        regions_for(masks, 2, 0, chosen=True)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"peaks": [2.0**60]}, "no update of that norm"),
        ({"peaks": []}, "needs 1 peaks"),
        ({"keys": b"short"}, "three X25519 keys"),
        ({"keys": bytes(96)}, "not a usable"),
    ],
)
def test_a_bad_entry_is_refused_and_the_others_go_on(changes, reason, caplog):
    fleet, updates = secure_fleet("abcd"), random_updates("abcd")

    def relay(move, parts, send):
        entry = move.join and move.join.model_copy(update=changes)
        return send(move.model_copy(update={"join": entry}), parts)

    tap(fleet, "d", relay)
    assert play(fleet, updates) == pytest.approx(mean(updates, "abc"), abs=3e-7)
    assert reason in caplog.text


def test_a_site_that_is_revoked_in_mid_cohort_does_not_count():
    fleet, updates = secure_fleet("abcd"), random_updates("abcd")

    def relay(move, parts, send):
        answer = send(move, parts)
        if parts:
            with fleet.cloud.database.write() as db:
                accounts.create(db, "operator", "admin", fleet.now)
                accounts.revoke(db, "d")
            fleet.links["d"].up = False
        return answer

    tap(fleet, "d", relay)
    assert play(fleet, updates) == pytest.approx(mean(updates, "abc"), abs=3e-7)


def test_erasing_a_task_leaves_nothing_of_a_cohort_under_way():
    fleet = secure_fleet("abc")
    play(fleet, random_updates("abc"))
    tap(fleet, "c", lambda move, parts, send: stall(move) or send(move, parts))
    with pytest.raises(InterruptedError):
        play(fleet, random_updates("abc"))
    for node in (fleet.cloud, gateway(fleet, "a")):
        with node.database.write() as db:
            assert any(name.startswith("secure/") for name in db.scalars(sa.select(blobs.c.name)))
            deletion.erase(db, "t")
            names = db.scalars(sa.select(blobs.c.name).union(sa.select(state.c.key)))
            assert not [name for name in names if name.startswith("secure/")]


def stall(move):
    if move.piece is not None:
        raise InterruptedError
