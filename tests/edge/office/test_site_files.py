"""What `site apply` makes of a file that a person has edited."""

import re

from support.command import spanwise


def test_a_section_deleted_from_what_site_show_printed_is_emptied(tiers, tmp_path):
    tiers.configs["gw"]["office"] = {"orders": True}
    tiers.start()
    file = tmp_path / "site.toml"

    def site(*words):
        return spanwise("site", *words, "--url", tiers.served["gw"].url, "--token", "eve")

    def in_force():
        return tiers.local.request("GET", "/v1/site")["settings"]

    file.write_text('[structures.bridge]\ntitle = "Río Alto"')
    site("apply", file)
    assert in_force()["limits"], "a file of one section leaves the others"
    file.write_text(site("show") + '[[limits]]\nunit = "mm"\nabove = 3')
    site("apply", file)
    assert [limit["unit"] for limit in in_force()["limits"]] == ["mrad", "mm"]
    file.write_text(re.sub(r"\[\[limits]]\n(.+\n)+", "", site("show")))
    assert "limits" not in file.read_text()
    site("apply", file)
    assert in_force()["limits"] == []
    assert in_force()["structures"] == {"bridge": {"title": "Río Alto"}}
