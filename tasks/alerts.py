"""Raises each condition once, and keeps every alert until all its channels have taken or refused it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from prefect.events import emit_event

from drol.checks.findings import Finding
from drol.errors import ServiceError
from drol.io.workspace import Workspace
from drol.names import slug
from drol.project.alerts import condition
from drol.project.config import Config
from tasks.channels import channels
from tasks.delivery import deliver


class DeliveryError(ServiceError):
    """An alert is stored but has not reached a channel."""


def resource_id(config: Config) -> str:
    return f"drol.{slug(config.name)}"


def notify(
    config: Config, findings: Sequence[Finding], now: datetime | None = None, *, monitored: bool = False
) -> None:
    """Send the findings that are news, and whatever a channel has not heard yet."""
    workspace, outlets, now = Workspace(config), channels(config.alerts), now or datetime.now(UTC)
    with workspace.alerts_lock:
        before = workspace.alerts
        log = before.told(findings, now, timedelta(config.alerts.remind_after_days))
        log = log.queued({channel.name: channel.mark for channel in outlets})
        log = replace(log, monitored_at=now) if monitored else log
        for name, finding in {condition(found): found for found in findings if found.status == "alert"}.items():
            if log.active[name] != before.active.get(name):
                resource = {"prefect.resource.id": resource_id(config), "drol.site": slug(finding.site)}
                emit_event(f"drol.alert.{finding.check}", resource, payload=finding.row())
        if not any(alert.undelivered for alert in log.alerts):
            if log != before:
                workspace.store.put("alerts", log)
            return
        with suppress(ServiceError):  # a full disk must not stop the alert that says so
            workspace.store.put("alerts", log)
        problems: list[str] = []
        for channel in outlets:
            log, said = deliver(log, channel, now)
            problems += said
        workspace.store.put("alerts", log)
    if problems:
        raise DeliveryError(" ".join(problems))
