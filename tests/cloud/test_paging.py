"""The lists that name every site come whole by default, and in pages that add up to the whole."""

import numpy as np
import pytest
import safetensors.numpy

from spanwise import client, errors
from spanwise.federation import payload
from spanwise.federation.update import Update
from support.command import spanwise, spanwise_json
from support.served import credentials, served_cloud
from support.servers import eventually

REGIONS = {"North": "xyz", "north": "abc"}
SITES = [f"{region}/{site}" for region, sites in REGIONS.items() for site in sites]


def call(cloud, node, origins):
    bodies = {"status": {"heartbeat_s": 60}, "structure": {"state": "normal"}}
    posted = [
        {"origin": origin, "kind": kind, "key": "node", "revision": 1}
        | {"body": body | {"age_s": 1000 * (origin == "c")}}
        for origin in origins
        for kind, body in bodies.items()
    ]
    cloud.client(node).request("POST", "/v1/sync", json={"reports": posted})


@pytest.fixture
def cloud(tmp_path, backing, monkeypatch):
    """Two regions of three sites, and a gateway of the cloud's own. `north/c` is silent."""
    monkeypatch.setattr(client, "_PAGE_ROWS", 2)
    roles = credentials(direct="gateway", **dict.fromkeys(REGIONS, "region"))
    with served_cloud(tmp_path, credentials=roles, **backing) as cloud:
        call(cloud, "direct", [None])
        admin, zeros = cloud.client(), {"w": np.zeros(2, np.float32)}
        task = {"name": "t", "model": {"kind": "tensors"}, "merge": {"quorum": 2}}
        admin.create_task(task | {"cloud_merge": {"quorum": 2}}, safetensors.numpy.save(zeros))
        base = admin.model("t", 0).description.version
        for region, sites in REGIONS.items():
            call(cloud, region, [None, *sites])
            weights = {site: 20 + SITES.index(f"{region}/{site}") for site in sites}
            body = payload.pack(Update(base=base, weight=60, sites=weights), zeros)
            cloud.client(region).request("POST", "/v1/tasks/t/updates", content=body)
        eventually(lambda: admin.task("t")["latest"])
        yield cloud


def names(rows):
    return [row["name"] for row in rows]


def test_status_versions_and_metrics_come_whole_or_in_parts(cloud):
    admin, everyone = cloud.client(), sorted([*SITES, *REGIONS, "direct"])
    whole, first = admin.status(), admin.status(limit=2)
    assert (names(whole["nodes"]), whole["next"]) == (everyone, None)
    assert (names(first["nodes"]), first["next"]) == (everyone[:2], "North/x")
    counts = {"in_contact": 2, "out_of_contact": 0, "overdue": 1, "revoked": 0}
    assert first["regions"]["north"] == counts
    assert names(admin.nodes()) == everyone
    assert names(admin.nodes("north")) == SITES[3:]
    assert names(admin.nodes("")) == ["North", "direct", "north"]

    listed = admin.request("GET", "/v1/structures", params={"region": "north"})["structures"]
    assert [row["gateway"] for row in listed] == SITES[3:]

    login = ("--url", cloud.url, "--token", "reader")
    assert "--after North/x" in spanwise("status", "--limit", 2, *login)
    assert names(spanwise_json("status", *login)["nodes"]) == everyone

    shares, short = admin.versions("t")[1]["shares"], admin.versions("t", sites=2)[1]
    assert sorted(shares) == SITES
    assert (short["shares"].keys(), short["site_count"]) == ({"north/b", "north/c"}, 6)
    assert {site["name"]: site["share"] for site in admin.version_sites("t", 1)} == shares
    with pytest.raises(errors.NotFound):
        list(admin.version_sites("t", 2))

    def series(route):
        lines = cloud.http("reader").get(route).raise_for_status().text.splitlines()
        return [line.rpartition(" ")[0] for line in lines if not line.startswith("#")]

    parts = [series(f"/metrics/{part}") for part in ("cloud", "regions/North", "regions/north")]
    assert sorted(name for part in parts for name in part) == sorted(series("/metrics"))
    assert all('"north/' in name for name in parts[2])
    assert 'spanwise_share{node="north/a",task="t"}' in parts[2]
    assert cloud.http("reader").get("/metrics/regions/south").status_code == 404
    for accepted, encoding in (("gzip", "gzip"), ("identity", None)):
        scraped = cloud.http("reader").get("/metrics", headers={"Accept-Encoding": accepted})
        assert scraped.headers.get("content-encoding") == encoding
    assert cloud.http(None).get("/metrics/cloud").status_code == 401
