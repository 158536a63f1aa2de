"""The pages that begin and end a login."""

import re
import time
from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from spanwise.errors import Forbidden, Unauthenticated
from spanwise.pages import logins, visitor
from spanwise.pages.visitor import Fields
from spanwise.store.database import Database

_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def add_pages(routes: APIRouter, page: Callable[..., Response], database: Database) -> None:
    @routes.get("/login")
    def form(request: Request, next: str = "/") -> Response:
        # A cookie that is no login yet ties this form to this browser.
        cookie = visitor.cookie(request) or logins.new_cookie()
        key = visitor.form_key(cookie)
        response = page(request, "login.html", next=next, error=None, form_key=key)
        if not visitor.cookie(request):
            visitor.set_cookie(request, response, cookie)
        return response

    @routes.post("/login")
    def sign_in(request: Request, fields: Fields) -> Response:
        asked = fields.get("next", "/")
        try:
            with database.write() as db:
                cookie = logins.begin(db, fields.get("token", "").strip(), time.time())
                logins.end(db, visitor.cookie(request))
        except (Unauthenticated, Forbidden) as error:
            return page(request, "login.html", 403, next=asked, error=error)
        response = RedirectResponse(asked if _OWN_PAGE.fullmatch(asked) else "/", 303)
        visitor.set_cookie(request, response, cookie)
        return response

    @routes.post("/logout")
    def sign_out(request: Request, fields: Fields) -> Response:
        with database.write() as db:
            logins.end(db, visitor.cookie(request))
        return RedirectResponse("/login", 303)
