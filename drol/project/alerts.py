"""The alerts that were raised, which of their conditions still hold, and which channels have yet to hear of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from drol.checks.findings import Finding, Trace
from drol.names import key, slug

_KEPT = 1_000  # alerts that are closed and delivered
_CLOSED = "closed"  # in the place of a condition


@dataclass(frozen=True)
class Alert:
    site: str
    check: str
    message: str  # as it is sent
    at: str
    undelivered: tuple[str, ...] = ()  # the channels that have yet to take it
    condition: str = ""  # format 1 has none of the fields from here on
    queued_for: tuple[str, ...] | None = None  # a mark of each channel that it was ever meant for
    set_aside: dict[str, str] = field(default_factory=dict)  # by channel, its answer
    since: str = ""  # when the condition began, if this is a reminder
    latest: str = ""  # what the check said when it last ran
    trace: Trace | None = None

    @property
    def subject(self) -> str:
        return self.check.replace("_", " ") + (f" at {self.site}" if self.site else "")

    @property
    def now(self) -> str:
        return self.latest or self.message


@dataclass(frozen=True)
class AlertLog:
    alerts: tuple[Alert, ...] = ()
    active: dict[str, str] = field(default_factory=dict)  # condition to the time it was last sent
    paused: dict[str, datetime] = field(default_factory=dict)  # by channel, until when it asked to be left alone
    monitored_at: datetime | None = None

    def told(self, findings: Sequence[Finding], now: datetime, remind_after: timedelta) -> "AlertLog":
        """With an alert for each condition that is new or due a reminder, and the latest word on the others."""
        log, at = self.cleared(findings), now.isoformat(timespec="seconds")
        active, alerts = dict(log.active), list(log.alerts)
        last = {alert.condition: position for position, alert in enumerate(alerts) if log.is_open(alert)}
        for name, finding in {condition(found): found for found in findings if found.status == "alert"}.items():
            earlier = alerts[last[name]] if name in last else None
            if name not in active or now - datetime.fromisoformat(active[name]) >= remind_after:
                active[name], since = at, (earlier.since or earlier.at) if earlier else ""
                alerts.append(
                    Alert(finding.site, finding.check, finding.message, at, (), name, (), {}, since, "", finding.trace)
                )
            elif earlier:
                alerts[last[name]] = replace(earlier, latest=finding.message, trace=finding.trace)
        return replace(log, alerts=tuple(alerts), active=active).trimmed()

    def queued(self, channels: dict[str, str]) -> "AlertLog":
        """With each open alert due to every channel that it never was. `channels` gives each name's mark."""

        def queue(alert: Alert) -> Alert:
            waiting = tuple(name for name in alert.undelivered if name in channels)
            if alert.queued_for is None or not self.is_open(alert):
                return replace(alert, undelivered=waiting)
            new = {name: mark for name, mark in channels.items() if mark not in alert.queued_for}
            return replace(
                alert, undelivered=tuple(dict.fromkeys([*waiting, *new])), queued_for=(*alert.queued_for, *new.values())
            )

        return replace(self, alerts=tuple(map(queue, self.alerts)))

    def cleared(self, findings: Sequence[Finding]) -> "AlertLog":
        """A check that ran ends the conditions it no longer reports; one that could not run leaves them."""
        raised = {condition(finding) for finding in findings if finding.status == "alert"}
        ran = {_prefix(finding.site, finding.check) for finding in findings if finding.status != "unknown"}
        active = {name: sent for name, sent in self.active.items() if name in raised or _prefix_of(name) not in ran}
        return replace(self, active=active)

    def silenced(self, site: str) -> "AlertLog":
        """With nothing open, and nothing still to deliver, for this site."""
        return replace(
            self,
            alerts=tuple(replace(a, undelivered=()) if key(a.site) == key(site) else a for a in self.alerts),
            active={name: sent for name, sent in self.active.items() if not name.startswith(f"{slug(site)}/")},
        )

    def trimmed(self) -> "AlertLog":
        """Without the oldest closed alerts, or the picture of any closed one."""
        # A condition can clear and return within one second, so of its alerts only the last counts as open.
        last = {alert.condition: alert for alert in self.alerts}
        alerts = [
            alert
            if self.is_open(alert) and (last[alert.condition] is alert or not alert.condition)
            else replace(alert, trace=None, queued_for=None, condition=_CLOSED)
            for position, alert in enumerate(self.alerts)
            if position >= len(self.alerts) - _KEPT or alert.undelivered or self.is_open(alert)
        ]
        return replace(self, alerts=tuple(alerts))

    def is_open(self, alert: Alert) -> bool:
        """Whether it is the last one sent for a condition that still holds."""
        if alert.condition:
            return self.active.get(alert.condition) == alert.at
        own = _prefix(alert.site, alert.check)
        return any(sent == alert.at and _prefix_of(name) == own for name, sent in self.active.items())

    def open(self, site: str) -> list[Alert]:
        """The project's own have no site."""
        return [alert for alert in self.alerts if self.is_open(alert) and key(alert.site) == key(site)]


def condition(finding: Finding) -> str:
    fault = f".{finding.fault}" if finding.fault else ""
    return _prefix(finding.site, finding.check) + (finding.subject and slug(finding.subject)) + fault


def _prefix(site: str, check: str) -> str:
    return f"{slug(site)}/{check}/"


def _prefix_of(name: str) -> str:
    return f"{name.rpartition('/')[0]}/"
