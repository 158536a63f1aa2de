import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import get_args

import pytest
from fastapi import Request, Response
from fastapi.testclient import TestClient

from spanwise.errors import Conflict, Unauthenticated
from spanwise.node.access import accounts
from spanwise.node.pages import logins
from spanwise.node.pages.logins import Fields, Operator, Visitor
from spanwise.node.pages.page_set import PageSet, go_to
from spanwise.node.store.database import Database
from spanwise.node.web.server import create_app
from support.served import credentials
from support.visiting import form_key, sign_in, submit


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        with database.write() as db:
            stated = credentials(second="admin", **{role: role for role in get_args(accounts.Role)})
            accounts.ensure(db, [accounts.Credential(**each) for each in stated], 0)
        yield database


@pytest.fixture
def browser(database):
    site = PageSet("node", database, (), dict)

    @site.routes.get("/")
    def look(request: Request, who: Visitor):
        return Response(who.name)

    @site.routes.post("/act")
    def act(who: Operator, fields: Fields):
        return Response(fields["note"])

    acts = []

    @site.routes.post("/count")
    def count(who: Operator, fields: Fields):
        acts.append(fields)
        if len(acts) == 1 and "fail" in fields:
            raise Conflict("not yet")
        return go_to("/", acts=len(acts))

    app = create_app("node", database, [site.routes], missing_page=site.not_found)
    return lambda url="http://node": TestClient(app, url, follow_redirects=False)


def test_the_cookie_is_hidden_from_scripts_and_is_not_the_token(browser):
    http = browser("https://node")
    before = form_key(http)
    header = submit(http, "/login", token=" reader\n").headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(header.split("; "))
    assert form_key(http) != before  # a cookie planted beforehand becomes no login
    [cookie] = http.cookies.values()
    assert http.get("/").text == "reader"
    assert http.get("/v1/accounts").status_code == 401
    bearer = {"Authorization": f"Bearer {cookie}"}
    assert http.get("/v1/accounts", headers=bearer).status_code == 401


def test_an_unknown_token_and_that_of_any_machine_are_refused_with_the_reason(browser):
    http = browser()
    assert "unknown or revoked" in submit(http, "/login", token="nobody").text
    for role in set(get_args(accounts.Role)) - {"admin", "engineer", "reader"}:
        assert f"token of a {role}" in submit(http, "/login", token=role).text
    assert http.get("/").headers["location"] == "/login?next=%2F"


def test_a_form_needs_this_logins_key_and_an_admin(browser):
    admin, other, reader = (sign_in(browser(), name) for name in ("admin", "admin", "reader"))
    assert submit(admin, "/act", note="裂缝").text == "裂缝"
    assert submit(reader, "/act", note="x").status_code == 403
    for key in ({}, {"form_key": form_key(other)}, {"form_key": "钥匙"}):
        assert admin.post("/act", data={"note": "x"} | key).status_code == 403
    assert browser().post("/login", data={"token": "admin"}).status_code == 403
    assert admin.post("/act", content=b"note=\xff").status_code == 422


def test_signing_out_revoking_and_a_week_each_end_a_login(browser, database):
    leaving, revoked, staying = (sign_in(browser(), name) for name in ("admin", "second", "admin"))
    submit(leaving, "/logout")
    with database.write() as db:
        accounts.revoke(db, "second")
    assert [http.get("/").status_code for http in (leaving, revoked, staying)] == [303, 303, 200]
    [cookie] = staying.cookies.values()
    with database.read() as db, pytest.raises(Unauthenticated):
        logins.account(db, cookie, time.time() + 7 * 86_400)


def test_a_form_that_is_sent_twice_at_once_acts_once(browser):
    http = sign_in(browser(), "admin")
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda once: submit(http, "/count", once=once), "aaa")
    assert [each.headers["location"] for each in answers] == ["/?acts=1"] * 3
    assert submit(http, "/count", once="b").headers["location"] == "/?acts=2"


def test_a_refused_form_shows_its_note_and_can_be_sent_again(browser):
    http, form = sign_in(browser(), "admin"), {"once": "a", "fail": "yes", "note": "已派人"}
    assert "已派人" in submit(http, "/count", **form).text
    assert submit(http, "/count", **form).headers["location"] == "/?acts=2"


def test_signing_out_with_an_older_key_or_none_asks_again_with_this_logins(browser):
    http = browser()
    older = form_key(sign_in(http, "admin"))
    sign_in(http, "admin")
    for sent in ({"form_key": older}, {}):
        asked = http.post("/logout", data=sent).text
        assert "still signed in as admin" in asked and form_key(http) in asked
    assert http.get("/").status_code == 200
    assert submit(http, "/logout").headers["location"] == "/login"
    assert http.get("/").status_code == 303


def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(browser):
    answer = browser().get("/nowhere", headers={"Accept": "text/html"})
    assert answer.status_code == 404 and "There is no such page" in answer.text
    assert browser().get("/nowhere").json() == {"detail": "Not Found"}


def test_the_browser_chooses_the_language_until_the_person_does(browser):
    http, chinese = browser(), {"Accept-Language": "zh-CN,zh;q=0.9,en;q=0.8"}
    assert "登录" in http.get("/login", headers=chinese).text
    assert http.get("/language?to=en&next=//elsewhere.invalid").headers["location"] == "/"
    assert "登录" not in http.get("/login", headers=chinese).text


def test_sign_in_returns_only_to_a_page_of_this_service(browser):
    http = browser()
    for asked in ("//elsewhere.invalid", "/\\elsewhere.invalid", "https://x.invalid", "/\t/x"):
        assert submit(http, "/login", token="admin", next=asked).headers["location"] == "/"
    own = "/structures/%E6%A1%A5?period=week"
    assert submit(http, "/login", token="admin", next=own).headers["location"] == own


def test_a_token_keeps_only_its_newest_logins(database):
    with database.write() as db:
        oldest, second, *_ = [logins.begin(db, "reader", now) for now in range(101)]
        assert logins.account(db, second, 200).name == "reader"
        with pytest.raises(Unauthenticated):
            logins.account(db, oldest, 200)
