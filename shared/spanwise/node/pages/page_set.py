"""One service's pages: their router, templates, errors and sign-in."""

import re
import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from spanwise.errors import BadInput, Forbidden, SpanwiseError, Unauthenticated
from spanwise.node.access.accounts import ACTING_ROLES
from spanwise.node.pages import logins
from spanwise.node.pages.logins import Fields, Visitor
from spanwise.node.pages.templating import environment
from spanwise.node.store.database import Database
from spanwise.node.web.caller import path
from spanwise.settings import describe

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

Offset = Annotated[int, Query(ge=0, lt=2**31)]
PAGE_ROWS = 50

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MAX_FORM_BYTES = 1 << 17

_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def go_to(template: str, *names: object) -> Response:
    return RedirectResponse(path(template, *names), 303)


class PageSet:
    """One service's pages, which are declared on `routes`.

    `package` holds their templates, and `menu` is labels by path.
    """

    def __init__(
        self, name: str, database: Database, package: str, menu: Mapping[str, str]
    ) -> None:
        self._templates = environment(package)
        self._templates.globals.update(service=name, menu=menu, page_rows=PAGE_ROWS)
        self.routes = APIRouter(
            include_in_schema=False, route_class=self._route_class(), max_body_size=_MAX_FORM_BYTES
        )
        self.routes.add_api_route("/pages.css", _stylesheet)
        self.routes.add_api_route("/live.js", _script)
        _add_sign_in(self.routes, self.page, database)

    def page(
        self, request: Request, template: str, status: int = 200, /, **values: Any
    ) -> Response:
        who = getattr(request.state, "who", None)
        context = {
            "who": who,
            "may_act": who is not None and who.role in ACTING_ROLES,
            "is_admin": who is not None and who.role == "admin",
            "here": request.scope["path"],
            "now": time.time(),
            "form_key": logins.form_key(logins.cookie(request)),
        }
        return HTMLResponse(self._templates.get_template(template).render(context | values), status)

    def _route_class(self) -> type[APIRoute]:
        answer = self._answer

        class PageRoute(APIRoute):
            """A route that answers its errors with a page."""

            def get_route_handler(self) -> Handler:
                return partial(answer, super().get_route_handler())

        return PageRoute

    async def _answer(self, handler: Handler, request: Request) -> Response:
        try:
            response = await handler(request)
        except Unauthenticated:
            asked = f"{quote(request.scope['path'])}?{request.query_params}".rstrip("?")
            back = urlencode({"next": asked if request.method == "GET" else "/"})
            response = RedirectResponse(f"/login?{back}", 303)
        except (RequestValidationError, ValidationError) as error:
            response = self._refusal(request, BadInput(describe(error.errors())))
        except SpanwiseError as error:
            response = self._refusal(request, error)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _refusal(self, request: Request, error: SpanwiseError) -> Response:
        return self.page(request, "error.html", error.status, error=error)


def _stylesheet() -> Response:
    return _static("pages.css", "text/css")


def _script(who: Visitor) -> Response:
    return _static("live.js", "text/javascript")


def _static(name: str, media_type: str) -> Response:
    content = (files("spanwise.node.pages") / "static" / name).read_bytes()
    return Response(content, headers={"Cache-Control": "max-age=600"}, media_type=media_type)


def _add_sign_in(routes: APIRouter, page: Callable[..., Response], database: Database) -> None:
    @routes.get("/login")
    def form(request: Request, next: str = "/") -> Response:
        # A cookie that is no login yet ties this form to this browser.
        cookie = logins.cookie(request) or logins.new_cookie()
        key = logins.form_key(cookie)
        response = page(request, "login.html", next=next, error=None, form_key=key)
        if not logins.cookie(request):
            logins.set_cookie(request, response, cookie)
        return response

    @routes.post("/login")
    def sign_in(request: Request, fields: Fields) -> Response:
        asked = fields.get("next", "/")
        try:
            with database.write() as db:
                cookie = logins.begin(db, fields.get("token", "").strip(), time.time())
                logins.end(db, logins.cookie(request))
        except (Unauthenticated, Forbidden) as error:
            return page(request, "login.html", 403, next=asked, error=error)
        response = RedirectResponse(asked if _OWN_PAGE.fullmatch(asked) else "/", 303)
        logins.set_cookie(request, response, cookie)
        return response

    @routes.post("/logout")
    def sign_out(request: Request, fields: Fields) -> Response:
        with database.write() as db:
            logins.end(db, logins.cookie(request))
        return RedirectResponse("/login", 303)
