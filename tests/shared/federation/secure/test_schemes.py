import os
from itertools import combinations

import numpy as np
import pytest
from Cryptodome.Cipher import AES
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from spanwise.errors import BadInput, Forbidden
from spanwise.federation.layout import Layout
from spanwise.federation.secure import messages, primitives, ring
from spanwise.federation.secure.holder import LocalHolder
from spanwise.federation.secure.messages import Opening, Roster
from spanwise.federation.secure.schemes import SCHEMES, ckks, shamir
from spanwise.federation.tasks.privacy import Secure
from spanwise.node.store.database import Database

COHORT = "c" * 32


def quantised(values, scale):
    return ring.quantise(values, slice(0, len(values)), Layout({"w": values.shape}), [scale])


def looks_uniform(data):
    return chisquare(np.bincount(np.frombuffer(data, np.uint8), minlength=256)).pvalue > 1e-9


def test_a_mask_is_aes_256_in_counter_mode_as_another_library_has_it():
    plus, minus, size = bytes(range(32)), bytes(range(1, 33)), 70_001
    added, subtracted = (
        np.frombuffer(AES.new(key, AES.MODE_CTR, nonce=b"").encrypt(bytes(4 * size)), "<i4")
        for key in (plus, minus)
    )
    mask = primitives.Mask([plus], [minus])
    masked = mask.apply(quantised(np.full(size, 0.26, np.float32), 10), 0)
    assert masked.nbytes == 4 * size
    assert np.array_equal(masked, 3 + added - subtracted)
    for start, stop in ((40_000, size), (0, 3), (3, 9), (9, 11), (50_001, 50_002), (5, 6), (8, 9)):
        piece = mask.apply(np.zeros(stop - start, "<i4"), start)
        assert np.array_equal(piece, (added - subtracted)[start:stop])


@given(
    st.lists(st.tuples(st.floats(1e-9, 1e15), st.floats(1e-30, 1e18)), min_size=3, max_size=128),
    st.sampled_from([-1, 1]),
)
def test_the_largest_sum_that_the_peaks_allow_fits_the_ring(members, sign):
    factors, peaks = [f for f, _ in members], [ring.coarse(value) for _, value in members]
    unit = ring.unit(factors, peaks)
    total = sum(
        quantised(np.float32([sign * peak]), factor / unit).astype(np.int64)
        for factor, peak in zip(factors, peaks, strict=True)
    )
    ring.check_sum(total)
    assert total[0] == pytest.approx(sign * 2**30, rel=1e-6)


def test_a_member_refuses_a_scale_that_would_wrap():
    with pytest.raises(BadInput, match="overflow"):
        ring.check_headroom([2.0**30], [2.0])


def test_any_three_of_five_shares_rebuild_a_value_and_two_are_noise():
    values = np.resize(np.int32([-(2**30), -1, 0, 1, 2**30]), 20_000)
    shares = dict(enumerate(shamir.split(values, needed=3, servers=5), 1))
    for chosen in combinations(shares, 3):
        assert np.array_equal(shamir.combine({x: shares[x] for x in chosen}), values)
    for chosen in combinations(shares, 2):
        assert looks_uniform(shamir.combine({x: shares[x] for x in chosen}).tobytes())
    assert all(looks_uniform(share.tobytes()) for share in shares.values())


def test_shares_combine_as_by_hand():
    # −7 + 5x, at 2 and 3
    assert shamir.combine({2: np.uint32([3]), 3: np.uint32([8])}).tolist() == [-7]


def held(name, sites="abcd", size=5):
    """A scheme, its holders, and each site's hidden piece of integers that are all 1."""
    holders = [LocalHolder(Database(None), name) for _ in range(3 if name == "shamir" else 1)]
    roster = Roster(id=COHORT, members=dict.fromkeys(sites, b""))
    scheme = SCHEMES[name](Secure(scheme=name), roster, [h.public_key() for h in holders])
    pieces = {site: scheme.hider(site, b"")(0, np.ones(size, np.int32)) for site in sites}
    return scheme, dict(enumerate(holders)), pieces


def opening(survivors, size=5, cohort=COHORT):
    return Opening(cohort=cohort, survivors=list(survivors), piece=0, size=size)


@pytest.mark.parametrize("name", ["shamir", "ckks"])
def test_a_holder_opens_one_whole_sum_of_a_cohort_and_no_other(name):
    scheme, holders, pieces = held(name)

    def opened(named, summed, **changes):
        return scheme.opener(holders)(opening(named, **changes), [pieces[s] for s in summed])

    for named, summed in (("a", "a"), ("ab", "ab"), ("aaa", "aaa")):
        with pytest.raises(Forbidden, match="3 or more different"):
            opened(named, summed)
    for summed, changes in (("a", {}), ("aaa", {}), ("abc", {"cohort": "d" * 32})):
        with pytest.raises((BadInput, Forbidden)):
            opened("abc", summed, **changes)
    assert opened("abcd", "abcd").tolist() == opened("abcd", "abcd").tolist() == [4] * 5
    with pytest.raises(Forbidden, match="already opened"):
        opened("abc", "abc")


def test_ckks_is_exact_at_the_ends_of_the_ring_in_the_largest_cohort():
    sites = [str(n) for n in range(128)]
    scheme, holders, _ = held("ckks", sites[:3])
    values = np.random.default_rng(0).choice(np.int32([-(2**23), 2**23, 1]), 4095)
    values[:3000] = 2**23
    pieces = [scheme.hider(site, b"")(0, values) for site in sites]
    assert np.array_equal(scheme.opener(holders)(opening(sites, 4095), pieces), 128 * values)


def test_what_an_aggregator_holds_of_ckks_cannot_decrypt():
    scheme, _, pieces = held("ckks")
    context = ckks.library().context_from(scheme.holder_keys[0])
    vector = ckks.library().ckks_vector_from(context, messages.unbundle(pieces["a"])[0])
    with pytest.raises(ValueError, match="secret"):
        vector.decrypt()


def test_a_piece_that_is_no_ciphertext_is_refused():
    scheme, _, pieces = held("ckks")
    whole = messages.unbundle(pieces["a"])[0]
    for parts in ([], [b""], [os.urandom(99)], [whole[:-99]], [whole, whole], [b"\x0a\x01\x06"]):
        with pytest.raises(BadInput):
            scheme.check(messages.bundle(parts), 5)
