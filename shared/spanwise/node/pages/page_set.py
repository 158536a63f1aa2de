"""One service's pages: their router, templates, errors and sign-in."""

import re
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from spanwise.errors import BadInput, Forbidden, NotFound, SpanwiseError, Unauthenticated
from spanwise.node.access.accounts import ACTING_ROLES
from spanwise.node.pages import language, logins, sent_forms
from spanwise.node.pages.language import Language
from spanwise.node.pages.logins import Fields, Visitor
from spanwise.node.pages.templating import environment, url
from spanwise.node.store.database import Database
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
_LANGUAGE_COOKIE = "spanwise_language"


def go_to(template: str, /, *names: object, **query: object) -> Response:
    return RedirectResponse(url(template, *names, **query), 303)


class PageSet:
    """One service's pages, which are declared on `routes`.

    `packages` hold their templates, and `menu` gives labels by path, in the reader's language.
    """

    def __init__(
        self,
        name: str,
        database: Database,
        packages: Sequence[str],
        menu: Callable[[], Mapping[str, str]],
    ) -> None:
        self._database = database
        self._templates = environment(*packages)
        self._templates.globals.update(
            service=name,
            menu=menu,
            page_rows=PAGE_ROWS,
            languages=language.NAMES,
            nonce=partial(secrets.token_hex, 8),
        )
        self.routes = APIRouter(
            include_in_schema=False, route_class=self._route_class(), max_body_size=_MAX_FORM_BYTES
        )
        self.routes.add_api_route("/pages.css", _stylesheet)
        self.routes.add_api_route("/live.js", _script)
        self.routes.add_api_route("/language", _choose_language)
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
            "address": _address(request),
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

    async def not_found(self, request: Request) -> Response:
        """Answer an address that no route has."""

        def refuse(request: Request) -> Response:
            with suppress(Unauthenticated):
                logins.visitor(request)
            raise NotFound("there is no such page")

        return await self._answer(lambda asked: run_in_threadpool(refuse, asked), request)

    async def _answer(self, handler: Handler, request: Request) -> Response:
        chosen = request.cookies.get(_LANGUAGE_COOKIE) or request.headers.get("accept-language", "")
        led_to = None
        try:
            with language.using(language.preferred(chosen)):
                response = await self._response(handler, request)
            led_to = response.headers.get("location")
        finally:
            if sha256 := getattr(request.state, "sent_form", None):
                await run_in_threadpool(sent_forms.settle, self._database, sha256, led_to)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _response(self, handler: Handler, request: Request) -> Response:
        try:
            return await handler(request)
        except Unauthenticated:
            return go_to("/login", next=_address(request))
        except sent_forms.AlreadySent as sent:
            return RedirectResponse(sent.led_to, 303)
        except (RequestValidationError, ValidationError) as error:
            return self._refusal(request, BadInput(describe(error.errors())))
        except SpanwiseError as error:
            return self._refusal(request, error)

    def _refusal(self, request: Request, error: SpanwiseError) -> Response:
        note = getattr(request.state, "typed_note", None)
        kept = getattr(request.state, "is_note_kept", False)
        return self.page(request, "error.html", error.status, error=error, note=note, kept=kept)


def _address(request: Request) -> str:
    """Return the page to come back to."""
    asked = f"{quote(request.scope['path'])}?{request.query_params}".rstrip("?")
    return asked if request.method == "GET" else "/"


def _back_to(asked: str) -> Response:
    return RedirectResponse(asked if _OWN_PAGE.fullmatch(asked) else "/", 303)


def _choose_language(to: Language, next: str = "/") -> Response:
    response = _back_to(next)
    response.set_cookie(_LANGUAGE_COOKIE, to, max_age=366 * 86_400, httponly=True)
    return response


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
        response = _back_to(asked)
        logins.set_cookie(request, response, cookie)
        return response

    @routes.post("/logout")
    async def sign_out(request: Request) -> Response:
        """An older tab has another login's form key, so it is asked again with this one's."""
        try:
            await logins.read_fields(request)
        except Forbidden:
            await run_in_threadpool(logins.visitor, request)
            return page(request, "logout.html")
        await run_in_threadpool(end_login, request)
        return RedirectResponse("/login", 303)

    def end_login(request: Request) -> None:
        with database.write() as db:
            logins.end(db, logins.cookie(request))
