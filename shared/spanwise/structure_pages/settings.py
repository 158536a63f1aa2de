"""The page on which a structure's limits, roles, title and place are set."""

from collections.abc import Callable
from typing import Any, get_args

from fastapi import Request, Response

from spanwise.durations import HOUR_S
from spanwise.errors import BadInput, Conflict, Forbidden, NotFound
from spanwise.federation.orders.site import (
    SiteChange,
    SiteReport,
    SiteRollback,
    SiteSettings,
    StructureSettings,
)
from spanwise.monitoring.channels import matches
from spanwise.monitoring.settings import Limit, Role, RoleRule
from spanwise.node.access.accounts import ACTING_ROLES, Account
from spanwise.node.pages.formatting import in_zone
from spanwise.node.pages.logins import Fields, Orderer, Visitor
from spanwise.node.pages.page_set import PageSet, go_to
from spanwise.settings import Text, parse
from spanwise.structure_pages.channel_chart import limit_text, limits_on
from spanwise.structure_pages.routes import only
from spanwise.structure_pages.source import Find, Source

_LIMIT_FIELDS = ("channel", "unit", "above", "below", "peak", "change", "within_h", "level")
_FORM_FIELDS = (*_LIMIT_FIELDS, "index", "base")
"""With `index`, the form changes that limit of the settings' version `base`."""
Sections = dict[str, Any]
Edit = Callable[[Source, SiteSettings, dict[str, str]], Sections]
"""Return the sections that a form changes, given its fields other than `base`."""


def add_pages(site: PageSet, find: Find) -> None:
    routes = site.routes

    def acting(who: Account, structure: str, gateway: str | None) -> Source:
        source = only(find, who, structure, gateway)
        if who.owner and source.gateway is None:
            raise Forbidden(f"{who.name} is confined to an owner, and acts through the cloud")
        return source

    @routes.get("/settings")
    def page(
        request: Request, who: Visitor, structure: Text, gateway: Text | None = None
    ) -> Response:
        source = only(find, who, structure, gateway)
        typed = {name: request.query_params.get(name, "") for name in _FORM_FIELDS}
        values = source.details("settings", None) | {"source": source, "typed": typed}
        with in_zone(source.place.time_zone):
            try:
                current = source.site()
            except Conflict as off:
                return site.page(request, "settings.html", off=off, **values)
            settings = _settings(current, typed["base"] if typed["index"] else current.version)
            tried = "tried" in request.query_params and who.role in ACTING_ROLES
            edited = _chosen(source, settings, typed) if typed["index"] else None
            if edited and not tried:
                typed |= _as_typed(edited)
            return site.page(
                request,
                "settings.html",
                off=None,
                edited=edited,
                edited_is_shared=edited and _is_shared(source, edited),
                current=current,
                channels=[each for each in source.channels() if each.role != "camera"],
                limits=[
                    (index, limit, limit_text(limit))
                    for index, limit in enumerate(settings.limits)
                    if matches(structure, limit.structure)
                ],
                roles=get_args(Role),
                tried=tried,
                trial=source.trial(_limit(source, settings, typed)) if tried else None,
                **values,
            )

    @routes.post("/settings/try")
    def try_limit(
        who: Orderer, fields: Fields, structure: Text, gateway: Text | None = None
    ) -> Response:
        source = acting(who, structure, gateway)
        current = source.site()
        settings = _settings(current, fields.get("base") if "index" in fields else current.version)
        source.ask_for_trial(_limit(source, settings, fields))
        typed = {name: fields.get(name) for name in _FORM_FIELDS}
        return go_to("/settings", structure=structure, gateway=gateway, tried=1, **typed)

    @routes.post("/settings/rollback")
    def roll_back(
        who: Orderer, fields: Fields, structure: Text, gateway: Text | None = None
    ) -> Response:
        acting(who, structure, gateway).change_site(SiteRollback.model_validate(fields))
        return go_to("/settings", structure=structure, gateway=gateway)

    def add_edit(path: str, edit: Edit) -> None:
        @routes.post(f"/settings/{path}")
        def change(
            who: Orderer, fields: Fields, structure: Text, gateway: Text | None = None
        ) -> Response:
            source = acting(who, structure, gateway)
            current = source.site()
            sections = edit(source, _settings(current, fields.pop("base", None)), fields)
            source.change_site(SiteChange(settings=SiteSettings(**sections), base=current.version))
            return go_to("/settings", structure=structure, gateway=gateway)

    add_edit("limit", _set_limit)
    add_edit("remove-limit", _remove_limit)
    add_edit("role", _set_role)
    add_edit("place", _set_place)


def _settings(current: SiteReport, base: int | str | None) -> SiteSettings:
    """Return the site settings, or raise Conflict if they are no longer at version `base`."""
    if str(base) != str(current.version):
        raise Conflict("the site settings have changed: reload the page and try again")
    return parse(SiteSettings, current.settings, "site settings")


def _chosen(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Limit:
    """Return the limit that a form or an address names by its `index`."""
    for index, limit in enumerate(settings.limits):
        if str(index) == fields.get("index") and matches(source.name, limit.structure):
            return limit
    raise NotFound(f"{source.name} has no such limit")


def _is_shared(source: Source, limit: Limit) -> bool:
    """Return whether a limit names its structures by a pattern, and so may guard others too."""
    return limit.structure != source.name


def _confirmed(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Limit:
    """Return the limit to change or remove. One that is shared takes a confirmation."""
    limit = _chosen(source, settings, fields)
    if _is_shared(source, limit) and "everywhere" not in fields:
        raise Conflict("this limit is shared with other structures: confirm that it changes there")
    return limit


def _as_typed(limit: Limit) -> dict[str, str]:
    values = limit.model_dump() | {"within_h": limit.change and limit.within_s / HOUR_S}
    return {name: "" if values[name] is None else str(values[name]) for name in _LIMIT_FIELDS}


def _limit(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Limit:
    """Return the limit in a form. Its unit is the channel's own, unless another was typed."""
    given: dict[str, Any] = {name: fields[name] for name in _LIMIT_FIELDS if fields.get(name)}
    channels = source.channels()
    own = (each.unit for each in channels if each.name == given.get("channel") and each.unit)
    if (unit := given.pop("unit", None) or next(own, None)) is None:
        raise BadInput("give the limit's unit, such as mm")
    try:
        within_s = float(given.pop("within_h", 1)) * HOUR_S
    except ValueError:
        raise BadInput("give the time of a change as a number of hours") from None
    structure = _chosen(source, settings, fields).structure if fields.get("index") else source.name
    limit = Limit(structure=structure, unit=unit, within_s=within_s, **given)
    if _is_shared(source, limit):  # its channels may be another structure's
        return limit
    if all(each.unit for each in channels if each.role != "camera") and not any(
        limits_on([limit], source.name, each.name, each.unit) for each in channels
    ):
        raise BadInput(f"no such channel of {source.name} measures anything in {unit}")
    return limit


def _set_limit(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Sections:
    """Add a limit, or put it in the place of the one that the form names."""
    new = _limit(source, settings, fields)
    old = _confirmed(source, settings, fields) if "index" in fields else None
    limits = [new if limit == old else limit for limit in settings.limits]
    return {"limits": tuple(dict.fromkeys((*limits, new)))}


def _remove_limit(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Sections:
    old = _confirmed(source, settings, fields)
    return {"limits": [limit for limit in settings.limits if limit != old]}


def _set_role(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Sections:
    new = RoleRule.model_validate(fields | {"structure": source.name})
    kept = [r for r in settings.roles if (r.structure, r.channel) != (new.structure, new.channel)]
    return {"roles": [*kept, new]}


def _set_place(source: Source, settings: SiteSettings, fields: dict[str, str]) -> Sections:
    own = StructureSettings.model_validate(fields)
    return {"structures": settings.structures | {source.name: own}}
