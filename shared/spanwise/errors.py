"""Every error that a user can cause or cure. Its message says what was wrong and what to do."""


class SpanwiseError(Exception):
    """The base error. A command prints it with no traceback; a service answers with `status`."""

    status = 500

    @property
    def code(self) -> str:
        return type(self).__name__


class BadInput(SpanwiseError):
    """A file, message, setting or update that cannot be used as it is."""

    status = 422


class Unauthenticated(SpanwiseError):
    status = 401


class Forbidden(SpanwiseError):
    status = 403


class NotFound(SpanwiseError):
    status = 404


class Conflict(SpanwiseError):
    """A request that is well formed, but does not fit what is stored."""

    status = 409


class Retrain(Conflict):
    """An update whose base is unknown, rolled back or too old: train again on the current one."""


class Restart(Conflict):
    """An upload that does not fit the bytes held: ask for the offset, and send from there."""


class TooLarge(SpanwiseError):
    status = 413


class TooFast(SpanwiseError):
    status = 429


class Unavailable(SpanwiseError):
    """A request that got no usable answer. It may or may not have taken effect; retry it."""

    status = 503


BY_CODE: dict[str, type[SpanwiseError]] = {
    kind.__name__: kind for kind in (*SpanwiseError.__subclasses__(), *Conflict.__subclasses__())
}
