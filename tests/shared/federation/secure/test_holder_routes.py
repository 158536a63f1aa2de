from contextlib import closing

import numpy as np
import pytest

from spanwise.errors import BadInput
from spanwise.federation.secure.holder import LocalHolder
from spanwise.federation.secure.messages import Opening, Roster
from spanwise.federation.secure.schemes.shamir import Shamir
from spanwise.federation.secure_services import HttpHolder
from spanwise.federation.tasks.privacy import MOST_SITES, Secure
from spanwise.node.store.database import Database
from spanwise.node.web.address import Address
from support.served import credentials, served_cloud


def test_a_peer_on_either_database_sums_a_whole_piece_of_the_largest_cohort(tmp_path, database_url):
    settings = {"credentials": credentials(north="peer"), "database_url": database_url}
    with served_cloud(tmp_path, **settings) as served:
        remote = HttpHolder(Address(url=served.url, token="north"), "shamir")
        with closing(remote.caller):
            holders = {0: LocalHolder(Database(None), "shamir"), 1: remote}
            sites, size = [str(n) for n in range(MOST_SITES)], Shamir.window
            roster = Roster(id="c" * 32, members=dict.fromkeys(sites, b""))
            scheme = Shamir(
                Secure(scheme="shamir"), roster, [h.public_key() for h in holders.values()]
            )
            pieces = [scheme.hider(site, b"")(0, np.full(size, -1, np.int32)) for site in sites]
            asked = Opening(cohort=roster.id, survivors=sites, piece=0, size=size)
            assert (scheme.opener(holders)(asked, pieces) == -MOST_SITES).all()
            with pytest.raises(BadInput, match="safetensors"):
                remote.caller.call("POST", "/v1/holders/shamir/sums", content=b"nonsense")
