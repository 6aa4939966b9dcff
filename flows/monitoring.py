"""Checks recent rows for drift, and sends what is news."""

import logging
from dataclasses import replace

from prefect import flow, runtime

from drol.checks.drift import Finding
from flows.operation import operation
from tasks.alerts import DeliveryError, notify
from tasks.monitoring import check_drift

log = logging.getLogger(__name__)


@flow(name="drol-monitor")
def monitor(config: str, file: str | None = None, scheduled: bool = False) -> list[Finding]:
    """Check `file`, or the data's last days. When `scheduled`, those are the days before the run was due."""
    with operation(config, "monitor") as workspace:
        end = workspace.config.local_time(runtime.flow_run.scheduled_start_time) if scheduled else None
        findings = check_drift(workspace, file, end)
        # With nobody watching, a feed that has stopped is itself worth a message.
        silent = {finding.site for finding in findings if finding.check == "recent_rows"}
        feeds = [
            replace(finding, status="alert") for finding in findings if finding.check == "recent_rows" and scheduled
        ]
        feeds += [Finding(site, "recent_rows", "ok", "") for site in {finding.site for finding in findings} - silent]
        try:
            notify(workspace.config, [*findings, *feeds])
        except DeliveryError:
            for finding in findings:
                if finding.status == "alert":
                    log.warning("%s: %s", finding.site, finding.message)
            raise
        return findings
