"""The alerts that were raised, and which of their conditions still hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from drol.checks.drift import Finding
from drol.names import key, slug


@dataclass(frozen=True)
class Alert:
    site: str
    check: str
    message: str
    at: str
    undelivered: tuple[str, ...] = ()  # the channels that have yet to take it


@dataclass(frozen=True)
class AlertLog:
    alerts: tuple[Alert, ...] = ()
    active: dict[str, str] = field(default_factory=dict)  # condition to the time it was last sent

    def cleared(self, findings: Sequence[Finding]) -> "AlertLog":
        """A check that ran ends the conditions it no longer reports; one that could not run leaves them."""
        raised = {condition(finding) for finding in findings if finding.status == "alert"}
        ran = {_prefix(finding.site, finding.check) for finding in findings if finding.status != "unknown"}
        active = {
            name: since
            for name, since in self.active.items()
            if name in raised or f"{name.rpartition('/')[0]}/" not in ran
        }
        return replace(self, active=active)

    def silenced(self, site: str) -> "AlertLog":
        """With nothing open, and nothing still to deliver, for this site."""
        return AlertLog(
            tuple(replace(alert, undelivered=()) if key(alert.site) == key(site) else alert for alert in self.alerts),
            {name: since for name, since in self.active.items() if not name.startswith(f"{slug(site)}/")},
        )

    def open(self, site: str) -> list[Alert]:
        """The alerts last sent for this site's conditions that still hold. The project's own have no site."""
        sent = {(f"{name.rpartition('/')[0]}/", since) for name, since in self.active.items()}
        own = [alert for alert in self.alerts if key(alert.site) == key(site)]
        return [alert for alert in own if (_prefix(site, alert.check), alert.at) in sent]


def condition(finding: Finding) -> str:
    return _prefix(finding.site, finding.check) + (finding.subject and slug(finding.subject))


def _prefix(site: str, check: str) -> str:
    return f"{slug(site)}/{check}/"
