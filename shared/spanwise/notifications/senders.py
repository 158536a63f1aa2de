"""How events reach a webhook, and how messages reach people. Each attempt has a total deadline."""

import asyncio
import hashlib
import hmac
import time
from collections.abc import Callable, Sequence

import httpx

from spanwise.errors import BadInput, Unavailable
from spanwise.monitoring.settings import Grades
from spanwise.node.pages import language
from spanwise.node.store.database import Clock
from spanwise.notifications import messages
from spanwise.notifications.events import ALERTS, REMINDER, Event
from spanwise.notifications.settings import Route, Webhook

Send = Callable[[Sequence[Event]], None]
"""Raises BadInput if the receiver refuses these very events, and Unavailable if it is away."""

DEADLINE_S = 20.0
_REFUSING = (400, 413, 422)


def signature(secret: str, timestamp: int, body: bytes) -> str:
    """Return the signature of a body and its time, by which a receiver can refuse a replay."""
    signed = b"%d.%b" % (timestamp, body)
    return f"t={timestamp},v1={hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest()}"


def to_webhook(hook: Webhook) -> Send:
    async def post(event: Event) -> int:
        body = event.model_dump_json().encode()
        headers = {
            "Content-Type": "application/json",
            "Spanwise-Event-Id": event.id,
            "Spanwise-Signature": signature(hook.secret.get_secret_value(), int(time.time()), body),
        }
        # httpx times each step alone, so only cancelling ends an answer that trickles.
        async with (
            httpx.AsyncClient(timeout=None) as client,
            asyncio.timeout(DEADLINE_S),
            client.stream("POST", str(hook.url), content=body, headers=headers) as answer,
        ):
            return answer.status_code  # the answer's body is never read

    def send(events: Sequence[Event]) -> None:
        [event] = events
        try:
            status = asyncio.run(post(event))
        except TimeoutError:
            raise Unavailable(f"no answer within {DEADLINE_S:g} s") from None
        except httpx.HTTPError as error:
            raise Unavailable(type(error).__name__) from None  # its text may hold a secret URL
        if not 200 <= status < 300:
            raise (BadInput if status in _REFUSING else Unavailable)(f"HTTP {status}")

    return send


def to_people(route: Route, grades: Grades, clock: Clock) -> Send:
    import apprise

    ranks = {level: rank for rank, level in enumerate(grades.levels)}

    def seriousness(event: Event) -> tuple[bool, bool, int]:
        incident = event.incident
        rank = ranks.get(incident["level"], len(ranks))
        return event.needs_someone, incident["kind"] == "structure", rank

    def send(events: Sequence[Event]) -> None:
        ranked = sorted(events, key=seriousness, reverse=True)
        lead = ranked[0]
        with language.using(route.language):
            message = messages.grouped(ranked) if ranked[1:] else messages.single(lead, clock())
        tone = apprise.NotifyType.INFO
        if lead.event in (*ALERTS, REMINDER):
            is_worst = lead.incident["level"] not in grades.levels[:-1]
            tone = apprise.NotifyType.FAILURE if is_worst else apprise.NotifyType.WARNING
        tell(route.url.get_secret_value(), message.title, message.body, tone)

    return send


def tell(url: str, title: str, body: str, tone: str = "info", attach: str | None = None) -> None:
    """Send one message, and the file at `attach`, through the service that an Apprise URL names."""
    import apprise

    # With no images, a message makes its reader's client fetch nothing from elsewhere.
    asset = apprise.AppriseAsset(
        app_id="Spanwise", app_desc="Spanwise", image_url_mask="", image_url_logo=""
    )
    result = apprise.Apprise(url, asset=asset).notify(
        body, title, tone, apprise.NotifyFormat.TEXT, attach=attach, timeout=DEADLINE_S
    )
    if result.timeout_count:
        raise Unavailable(f"no answer within {DEADLINE_S:g} s")
    if not result:
        said = " ".join(entry.message for entry in result.logs())[:300]
        raise Unavailable(said or "the service did not take the message")
