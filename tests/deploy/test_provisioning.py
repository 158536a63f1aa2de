import re
import runpy
import subprocess
import sys
import tomllib

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from spanwise.errors import BadInput, Unavailable
from spanwise.node.access.accounts import hash_token
from spanwise.settings import load
from spanwise_cli.deploy import certificates
from spanwise_cloud.config import CloudConfig
from spanwise_region.config import RegionConfig
from support.command import spanwise
from support.compose import REPOSITORY, services_of
from support.served import served_cloud

CLOUD = '[nodes.cloud]\nrole = "cloud"\n'
REGION = '[nodes.north]\nrole = "region"\nparent = "cloud"\n'
GATEWAY = '[nodes.g]\nrole = "gateway"\n'
BROKER = "[mosquitto]\nuid = 1\nsensor_port = 1\ngateway_port = 2\n"


def provision(folder, plan):
    (folder / "plan.toml").write_text(plan)
    spanwise("provision", folder / "plan.toml", folder / "fleet")
    return folder / "fleet"


def test_a_second_start_keeps_every_secret_and_takes_up_a_changed_plan(tmp_path):
    plan = (REPOSITORY / "deploy/compose/plan.toml").read_text()
    fleet = provision(tmp_path, plan)
    kept = {p: p.read_text() for p in fleet.glob("*/*") if p.stem not in ("tls", "config")}
    provision(tmp_path, plan + REGION)
    changed = {path.name for path, text in kept.items() if path.read_text() != text}
    assert changed == {"operator.toml"}  # the admin's, which lists the new region
    accounts = load(CloudConfig, fleet / "cloud/config.toml").credentials
    token = load(RegionConfig, fleet / "north/config.toml").parent.token.get_secret_value()
    assert {each.name: each.token_sha256 for each in accounts}["north"] == hash_token(token)


def test_a_token_whose_file_is_deleted_leaves_the_config_at_the_next_run(tmp_path):
    fleet = provision(tmp_path, CLOUD + REGION)
    token = fleet / "north/parent.token"
    old = hash_token(token.read_text().strip())
    assert old in (fleet / "cloud/config.toml").read_text()
    token.unlink()
    assert old not in (provision(tmp_path, CLOUD + REGION) / "cloud/config.toml").read_text()


def test_a_cloud_in_a_container_has_a_folder_for_its_monthly_reports(tmp_path):
    fleet = provision(tmp_path, (REPOSITORY / "k8s/plan.toml").read_text())
    folder = load(CloudConfig, fleet / "cloud/config.toml").data_dir
    assert f"mountPath: {folder}}}" in (REPOSITORY / "k8s/cloud.yaml").read_text()
    assert f"cloud-data:{folder}" in services_of(REPOSITORY)["cloud"]["volumes"]


def test_a_secret_is_only_in_the_folders_of_those_who_use_it(tmp_path):
    fleet = provision(tmp_path, (REPOSITORY / "deploy/compose/plan.toml").read_text())
    texts = {path: path.read_text().strip() for path in fleet.glob("*/*")}
    shared = {
        frozenset(other.parent.name for other in texts if secret in texts[other])
        for path, secret in texts.items()
        if path.suffix in (".token", ".key") or path.name.endswith("password")
    }
    pairs = {frozenset({"cloud", other}) for other in ("postgres", "redis", "prometheus")}
    gateways = [f"gateway-{n}" for n in range(1, 5)]
    pairs |= {frozenset({"admin", node}) for node in ("cloud", "region-1", "region-2", *gateways)}
    pairs |= {frozenset({"broker", client}) for client in ("operator", "simulator", *gateways)}
    assert {holders for holders in shared if len(holders) > 1} == pairs


def test_the_users_own_authority_signs_the_kubernetes_plan(tmp_path):
    own, operator = certificates.new_authority(), tmp_path / "fleet/operator"
    operator.mkdir(parents=True)
    (operator / "ca.pem").write_text(own.certificate_pem)
    (operator / "ca.key").write_text(own.key_pem)
    region = provision(tmp_path, (REPOSITORY / "k8s/plan.toml").read_text()) / "region-1"
    assert load(RegionConfig, region / "config.toml").parent.url == "https://cloud:8000"
    check = ["openssl", "verify", "-verify_hostname", "region-1.example.com"]
    subprocess.run([*check, "-CAfile", operator / "ca.pem", region / "tls.pem"], check=True)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (REGION, "named cloud"),
        (CLOUD + REGION.replace('"cloud"', '"cluod"'), "the parent of north must be one of: cloud"),
        (CLOUD + REGION.replace("north", "redis"), "the name redis is taken"),
        (CLOUD + REGION.replace("north", '"../north"'), "pattern"),
        (CLOUD + GATEWAY + BROKER, "g needs `structures`"),
        (CLOUD + BROKER + 'sensors = [{structure = "a:b", sensor = "c"}]', "colon"),
        (CLOUD + "[simulator]", "needs .broker."),
    ],
)
def test_a_wrong_plan_is_refused_by_cause_before_anything_is_written(tmp_path, plan, cause):
    with pytest.raises(BadInput, match=cause):
        provision(tmp_path, plan)
    assert not (tmp_path / "fleet").exists()


def test_ready_succeeds_only_while_the_service_answers(tmp_path):
    config = tmp_path / "cloud.toml"
    with served_cloud(tmp_path) as cloud:
        config.write_text(f"listen.port = {cloud.url.rpartition(':')[2]}")
        spanwise("ready", config)
    with pytest.raises(Unavailable, match="no answer"):
        spanwise("ready", config)


def test_the_images_take_every_dependency_but_torch():
    command = [sys.executable, "deploy/requirements.py", "privacy"]
    printed = subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines()
    stated = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    differing = set(printed) ^ set(stated)
    assert {Requirement(line).name for line in differing} == {"torch", "opacus"}


def test_the_lock_holds_every_dependency_at_a_version_that_is_allowed():
    lines = (REPOSITORY / "deploy/images.lock").read_text().splitlines()[1:]
    locked = dict(line.split("==") for line in lines)
    stated = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    for wanted in map(Requirement, stated):
        version = locked.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted}: run `make lock`"


def test_no_aggregator_uses_a_part_of_scipy_that_its_image_leaves_out():
    parts = "|".join(re.findall(r"scipy/(\w+)", (REPOSITORY / "Dockerfile").read_text()))
    uses = re.compile(rf"scipy(\.| import .*)\b({parts})\b(?!`)")
    assert uses.search("from scipy import fft, stats")
    for folder in ("shared", "services/cloud-aggregator", "services/regional-aggregator"):
        assert not [p for p in (REPOSITORY / folder).rglob("*.py") if uses.search(p.read_text())]


def test_no_aggregator_imports_what_its_image_leaves_out():
    left_out = runpy.run_path(REPOSITORY / "deploy/requirements.py")["NOT_FOR_AGGREGATORS"]
    graph = grimp.build_graph(
        "spanwise",
        "spanwise_cloud",
        "spanwise_region",
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    assert graph.chain_exists("spanwise_cloud", "numpy", as_packages=True)
    for service in ("spanwise_cloud", "spanwise_region"):
        for library in graph.modules & set(left_out.values()):
            assert not graph.find_shortest_chain(service, library, as_packages=True)
