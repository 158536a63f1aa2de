"""The language that people read, and its gettext catalogues.

English is the source. Another language is a folder of `.po` files under `locales`, which are read
as they are, so nothing needs compiling. `_` translates the program's own wording. `translated`
takes words and sentences that were stored or reported in English, such as an incident's summary.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib.resources import files
from typing import Literal

Language = Literal["en", "zh"]
NAMES: dict[Language, str] = {"en": "English", "zh": "中文"}
STORED = "stored"
"""The catalogue of stored words and sentences. In it `{n}` stands for a number, `{text}` for a
part that is translated in its turn, and any other field for a name or a figure, which is kept."""

_LONGEST, _DEEPEST = 1000, 16
_FIELD = re.compile(r"\{(\w+)\}")
_SENTENCE_END = re.compile(r"\. (?=[A-Z])")
_current: ContextVar[Language] = ContextVar("language", default="en")


@contextmanager
def using(language: Language) -> Iterator[None]:
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Language:
    return _current.get()


def preferred(accept_language: str) -> Language:
    """Return the first of a browser's languages that has a catalogue. Browsers list them in order.

    >>> preferred("de-CH,zh-CN;q=0.9,en;q=0.8")
    'zh'
    """
    asked = re.findall(r"(?:^|,)\s*([a-z]+)", accept_language.lower())
    return next((code for each in asked for code in NAMES if code == each), "en")


def _(message: str, /, **values: object) -> str:
    """Return a message in the current language, with each `{field}` filled in."""
    text = _messages(current()).get(message, message)
    return text.format(**values) if values else text


def translated(text: str) -> str:
    """Return stored English in the current language. A sentence of an unknown form is kept."""
    if current() == "en" or len(text) > _LONGEST:
        return text
    sentences = _SENTENCE_END.split(text)
    found = [_by_form(current(), each, _DEEPEST) for each in sentences]
    if not any(found):
        return text
    return _(". ").join(new or old for new, old in zip(found, sentences, strict=True))


@cache
def catalogues(language: Language) -> dict[str, dict[str, str]]:
    """Return each of a language's files, by its name without `.po`."""
    if language == "en":
        return {STORED: {}}
    from babel.messages.pofile import read_po

    found = {}
    for file in (files("spanwise.node.pages") / "locales" / language).iterdir():
        with file.open("rb") as stream:
            entries = [each for each in read_po(stream) if each.id and each.string]
        found[file.name.removesuffix(".po")] = {str(e.id): str(e.string) for e in entries}
    return found


@cache
def _messages(language: Language) -> dict[str, str]:
    return {key: text for file in catalogues(language).values() for key, text in file.items()}


@lru_cache(4096)
def _by_form(language: Language, text: str, depth: int) -> str | None:
    if exact := catalogues(language)[STORED].get(text):
        return exact
    for form, translation in _forms(language) if depth else ():
        if match := form.fullmatch(text):
            parts = {
                name: _by_form(language, part, depth - 1) if name.startswith("text") else part
                for name, part in match.groupdict().items()
            }
            if None not in parts.values():
                return translation.format(**parts)
    return None


@cache
def _forms(language: Language) -> list[tuple[re.Pattern[str], str]]:
    """Return the stored sentences that have fields, those with the most fixed words first."""
    stored = catalogues(language)[STORED]
    forms = sorted(filter(_FIELD.search, stored), key=lambda form: -len(_FIELD.sub("", form)))
    return [(_pattern(form), stored[form]) for form in forms]


def _pattern(form: str) -> re.Pattern[str]:
    """The groups are atomic, so that no text from a node can make the search slow."""
    first, *rest = _FIELD.split(form)
    pattern = re.escape(first)
    for index, (name, after) in enumerate(zip(rest[::2], rest[1::2], strict=True)):
        part = r"[-+\d.,e]+?" if re.fullmatch(r"n\d?", name) else "[^;]+?"
        part = ".+?" if name.startswith("text") else part
        end = "$" if 2 * index + 2 == len(rest) else ""
        pattern += f"(?>(?P<{name}>{part}){re.escape(after)}{end})"
    return re.compile(pattern)
