"""Hands one channel its waiting alerts, so that none that it refuses can block the others."""

import time
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from drol.errors import ConfigError, listing
from drol.project.alerts import Alert, AlertLog
from tasks.channels import Channel

_WAITS = (1, 3)  # seconds before each further try
_LONGEST_WAIT = 30  # a receiver that asks for more is left to a later run
_GIVE_UP = timedelta(days=7)
_OF_THE_CHANNEL = (401, 403, 404, 408, 410, 429)  # unlike other answers under 500, these are not about the alert


@dataclass(frozen=True)
class _Failure:
    """An exception's own text may hold the secret address, so only its kind is kept."""

    kind: str
    is_refusal: bool = False  # sending this alert again would get the same answer, or deliver it twice
    is_outage: bool = False  # no other alert would get through now
    is_passing: bool = False
    wait: float | None = None  # as the receiver asks


def deliver(log: AlertLog, channel: Channel, now: datetime) -> tuple[AlertLog, list[str]]:
    """The log afterwards, and a sentence on what was set aside and on what still waits."""
    name, alerts, refused = channel.name, list(log.alerts), []
    paused = {other: until for other, until in log.paused.items() if until > now}
    last = (
        _Failure(f"it asked for a pause until {paused[name]:%Y-%m-%d %H:%M} UTC", is_outage=True)
        if name in paused
        else None
    )
    for position, alert in enumerate(alerts):
        if name not in alert.undelivered or (last and last.is_outage):
            continue
        failure = _send(channel, alert, () if last else _WAITS)
        is_old = now - datetime.fromisoformat(alert.at) > _GIVE_UP
        if failure and (failure.is_refusal or (is_old and not failure.is_outage)):
            refused.append(f"{alert.subject} ({failure.kind})")
            alert = replace(alert, set_aside={**alert.set_aside, name: failure.kind})
        elif failure:
            last = failure
            paused |= {name: now + timedelta(seconds=failure.wait)} if failure.wait else {}
            continue
        alerts[position] = replace(alert, undelivered=tuple(other for other in alert.undelivered if other != name))
    said = [f"{name} refused these alerts, which are set aside: {listing(refused)}."] if refused else []
    if last and (waiting := sum(name in alert.undelivered for alert in alerts)):
        said.append(
            f"{waiting} alerts could not be delivered ({name}: {last.kind}). "
            "They are kept, and the next run tries again."
        )
    return replace(log, alerts=tuple(alerts), paused=paused), said


def _send(channel: Channel, alert: Alert, waits: tuple[float, ...]) -> _Failure | None:
    failure = _try(channel, alert)
    for wait in waits:
        if not failure or not failure.is_passing or (failure.wait or 0) > _LONGEST_WAIT:
            break
        time.sleep(failure.wait or wait)
        failure = _try(channel, alert)
    return failure


def _try(channel: Channel, alert: Alert) -> _Failure | None:
    try:
        channel.send(alert)
    except ConfigError as error:
        return _Failure(str(error), is_outage=True)
    except Exception as error:
        response = getattr(error, "response", None)
        if response is None:  # Apprise does not tell a refusal from an outage
            return _Failure(type(error).__name__, is_outage=hasattr(error, "request"), is_passing=True)
        status, wait = response.status_code, _retry_after(response.headers.get("Retry-After"))
        is_passing = status >= 500 or status in (408, 429)
        is_outage = status in _OF_THE_CHANNEL or (is_passing and wait is not None)
        return _Failure(f"HTTP {status}", not is_passing and not is_outage, is_outage, is_passing, wait)
    return None


def _retry_after(header: str | None) -> float | None:
    try:
        return Retry().parse_retry_after(header) if header else None
    except InvalidHeader:
        return None
