"""The Jinja environment of pages and reports, with its filters and translations."""

import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_context
from markupsafe import Markup, escape

from spanwise.node.pages import formatting, language


def environment(*packages: str) -> Environment:
    """Return an environment for the `templates` of these packages, and for the shared ones."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(each) for each in (*packages, "spanwise.node.pages")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = {name: _for_each_reader(each) for name, each in formatting.FILTERS.items()}
    templates.filters.update(filters, headed=_headed)
    templates.globals.update(_=language._, language=language.current, url=url, tone=formatting.tone)
    return templates


def _for_each_reader(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja would apply a plain filter to a constant once, in its first reader's language."""
    return pass_context(lambda context, *values, **named: function(*values, **named))


def url(template: str, /, *names: object, **query: object) -> str:
    """Return a path with each `{}` filled in, and a query of the values that are not None."""
    path = template.format(*(quote(str(name), safe="") for name in names))
    given = urlencode({key: value for key, value in query.items() if value is not None})
    return f"{path}{'&' if '?' in path else '?'}{given}" if given else path


def _headed(row: Markup, headings: Sequence[str]) -> Markup:
    """Give each cell but the first its heading, which a phone shows above it."""
    labels = iter(["", *(f' data-label="{escape(each)}"' if each else "" for each in headings[1:])])
    return Markup(re.sub(r"<td\b", lambda cell: cell[0] + next(labels, ""), row))
