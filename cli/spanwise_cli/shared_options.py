"""Options that several commands share, declared once as the parameters of a function."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

Command = Callable[..., None]


def with_options_of(make: Callable[..., Any], argument: str) -> Callable[[Command], Command]:
    """The command takes the options of `make`, and gets what they make as its `argument`."""
    shared = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**given: Any) -> None:
            made = make(**{name: given.pop(name) for name in shared})
            with made if isinstance(made, AbstractContextManager) else nullcontext():
                command(**given, **{argument: made})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != argument]
        parameters = [*own, *shared.values()]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call

    return decorate
