import pytest

from spanwise.errors import BadInput
from spanwise.federation.secure_services import KeyHolderConfig
from spanwise.node.access.accounts import hash_token
from spanwise.settings import load
from spanwise_cloud.config import CloudConfig
from spanwise_edge.config import GatewayConfig
from spanwise_region.config import RegionConfig
from support.command import spanwise, spanwise_json

KINDS = {"cloud": CloudConfig, "region-2": RegionConfig, "key-holder": KeyHolderConfig}


@pytest.mark.parametrize(
    ("scheme", "holders"), [("shamir", ["region-2", "cloud"]), ("ckks", ["key-holder"])]
)
def test_a_secure_region_is_a_peer_at_each_of_its_holders(tmp_path, scheme, holders):
    urls = spanwise_json("init", tmp_path, "--secure", scheme)["nodes"]
    assert sum(name.startswith("gateway") for name in urls) == 6
    secure = load(RegionConfig, tmp_path / "region-1.toml").secure
    for name, address in zip(holders, secure.peers or [secure.key_holder], strict=True):
        accounts = load(KINDS[name], tmp_path / f"{name}.toml").credentials
        roles = {account.token_sha256: account.role for account in accounts}
        assert address.url == urls[name]
        assert roles[hash_token(address.token.get_secret_value())] == "peer"


@pytest.mark.parametrize(
    ("options", "cause"), [(["--gateways", 5], "3 gateways"), (["--regions", 0], "add regions")]
)
def test_a_fleet_too_small_for_its_scheme_is_refused(tmp_path, options, cause):
    with pytest.raises(BadInput, match=cause):
        spanwise("init", tmp_path, "--secure", "shamir", *options)


@pytest.mark.parametrize(
    ("options", "on"), [([], []), (["--office"], ["orders", "trends", "records"])]
)
def test_gateways_are_open_to_the_office_only_if_asked(tmp_path, options, on):
    spanwise("init", tmp_path, *options)
    assert load(GatewayConfig, tmp_path / "gateway-3.toml").office.on == on
