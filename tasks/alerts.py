"""Raises each condition once, and keeps every alert until all its channels have taken it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from prefect.events import emit_event

from drol.checks.drift import Finding
from drol.errors import ConfigError, ServiceError
from drol.io.store import Store
from drol.names import slug
from drol.project.alerts import Alert, AlertLog, condition
from drol.project.config import Config
from tasks.channels import channels

_WAITS = (0, 1, 3)  # seconds before each try
_KEPT = 1_000  # delivered alerts


class DeliveryError(ServiceError):
    """An alert is stored but has not reached a channel."""


def resource_id(config: Config) -> str:
    return f"drol.{slug(config.name)}"


def notify(config: Config, findings: Sequence[Finding], now: datetime | None = None) -> None:
    """Send the findings that are news, and whatever an earlier run could not deliver."""
    store, senders, now = Store.of(config), channels(config.alerts), now or datetime.now(UTC)
    before = store.find("alerts", AlertLog) or AlertLog()
    raised = {condition(finding): finding for finding in findings if finding.status == "alert"}
    active = before.cleared(findings).active
    alerts = list(before.alerts)
    for name, finding in raised.items():
        if name not in active or now - datetime.fromisoformat(active[name]) >= timedelta(
            config.alerts.remind_after_days
        ):
            active[name] = now.isoformat(timespec="seconds")
            alerts.append(Alert(finding.site, finding.check, finding.message, active[name], tuple(senders)))
            emit_event(
                f"drol.alert.{finding.check}",
                {"prefect.resource.id": resource_id(config), "drol.site": slug(finding.site)},
                payload=finding.row(),
            )
    if active == before.active and not any(alert.undelivered for alert in alerts):
        return
    with suppress(ServiceError):  # a full disk must not stop the alert that says so
        store.put("alerts", AlertLog(tuple(alerts), active))
    failures: dict[str, str] = {}
    for position, alert in enumerate(alerts):
        for channel in alert.undelivered:
            if channel in senders and channel not in failures and (problem := _deliver(senders[channel], alert)):
                failures[channel] = problem
        alerts[position] = replace(alert, undelivered=tuple(name for name in alert.undelivered if name in failures))
    kept = [alert for position, alert in enumerate(alerts) if alert.undelivered or position >= len(alerts) - _KEPT]
    store.put("alerts", AlertLog(tuple(kept), active))
    if failures:
        waiting = sum(bool(alert.undelivered) for alert in kept)
        problems = "; ".join(f"{channel}: {problem}" for channel, problem in failures.items())
        raise DeliveryError(
            f"{waiting} alerts could not be delivered ({problems}). They are kept, and the next run tries again."
        )


def _deliver(send: Callable[[Alert], None], alert: Alert) -> str | None:
    """None on success, else the kind of failure. An exception's own text may hold the secret address."""
    problem = None
    for wait in _WAITS:
        time.sleep(wait)
        try:
            send(alert)
        except ConfigError as error:
            return str(error)
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            problem = f"HTTP {status}" if status else type(error).__name__
        else:
            return None
    return problem
