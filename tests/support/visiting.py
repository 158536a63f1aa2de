"""Visits to the pages: with a plain HTTP client, and with Debian's Chromium."""

import re
from contextlib import contextmanager

from support.servers import program

PHONE = {"width": 360, "height": 740}
DESKTOP = {"width": 1200, "height": 800}
MARKUP = "<img src=x onerror=document.title=1>\"&' {{7*7}} 50%?"
"""A valid name, which must stay text in a page, a link and a query."""

_NO_CALLS_HOME = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def form_key(http):
    return re.search(r'name="form_key" value="(\w+)"', http.get("/login").text)[1]


def submit(http, action, **fields):
    return http.post(action, data=fields | {"form_key": form_key(http)}, follow_redirects=False)


def sign_in(http, token):
    assert submit(http, "/login", token=token).status_code == 303
    return http


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_NO_CALLS_HOME) as browser,
    ):
        yield browser


@contextmanager
def visit(browser, url, token, viewport=PHONE):
    """A page that is signed in. It fails on a script's error, or a request to another host."""
    with browser.new_context(viewport=viewport, base_url=url, ignore_https_errors=True) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith((url, "data:")) or faults.append(r.url))
        page.goto("/")
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Sign out").wait_for()
        yield page
        assert faults == []


def follow(page, name, role="link"):
    """Click, and check the page that comes: it fits the screen, and no name became markup."""
    with page.expect_navigation() as navigation:
        page.get_by_role(role, name=name).first.click()
    assert navigation.value.ok, page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("[onerror]").count() == 0
    return page.inner_text("main")
