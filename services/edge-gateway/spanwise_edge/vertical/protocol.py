"""The messages between owners: a private set intersection, embeddings and gradients."""

import base64
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from spanwise.errors import BadInput
from spanwise.settings import Settings

MAX_PERIODS = 150_000
"""The most periods: seventeen years of hours, whose blinded form fits one request."""


class Periods(Settings):
    times: list[Annotated[int, Field(ge=0, lt=2**53)]] = Field(min_length=1, max_length=MAX_PERIODS)


class Start(Periods):
    step_s: int = Field(ge=1, le=31 * 86_400)
    steps: int = Field(ge=1, lt=2**53)
    lr: float = Field(gt=0, le=1)


class Embeddings(Settings):
    values: list[list[float]]


class Gradients(Periods):
    step: int
    values: list[list[Annotated[float, Field(ge=-1e6, le=1e6)]]]


class Question(Settings):
    step_s: int = Field(ge=1, le=31 * 86_400)
    blinded: str


class Reply(Settings):
    setup: str
    response: str


def shared_with(ask: Callable[[Question], Reply], times: np.ndarray, step_s: int) -> np.ndarray:
    """Return those of `times` that the other owner has. It learns only how many were asked."""
    psi = _library()
    client = psi.client.CreateWithNewKey(True)
    reply = ask(Question(step_s=step_s, blinded=_text(client.CreateRequest(_words(times)))))
    setup, response = _message(psi.ServerSetup, reply.setup), _message(psi.Response, reply.response)
    return times[sorted(client.GetIntersection(setup, response))]


def reply_to(question: Question, times: np.ndarray) -> Reply:
    psi = _library()
    server, request = psi.server.CreateWithNewKey(True), _message(psi.Request, question.blinded)
    try:
        response = server.ProcessRequest(request)
    except RuntimeError as error:
        raise BadInput(f"that is not a set of blinded periods: {error}") from None
    # The raw form has no false matches.
    asked = len(request.encrypted_elements)
    setup = server.CreateSetupMessage(0.0, asked, _words(times), psi.DataStructure.RAW)
    return Reply(setup=_text(setup), response=_text(response))


def _library() -> Any:
    try:
        import private_set_intersection.python as psi
    except ImportError:
        raise BadInput(
            "vertical federation needs an extra: pip install 'spanwise[vertical]'"
        ) from None
    return psi


def _words(times: np.ndarray) -> list[str]:
    return [str(time) for time in times.tolist()]


def _text(message: Any) -> str:
    return base64.b64encode(message.SerializeToString()).decode()


def _message(kind: Any, text: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(base64.b64decode(text))
    except (DecodeError, ValueError):
        raise BadInput("that is not a message of the intersection protocol") from None
