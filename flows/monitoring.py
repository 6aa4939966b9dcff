"""Checks recent rows for drift, and sends what is news."""

import logging

from prefect import runtime

from drol.checks.findings import Finding
from flows.accounts import of_monitoring
from flows.operation import operation
from flows.recording import recorded
from tasks import alerts
from tasks.monitoring import check_drift

log = logging.getLogger(__name__)


@recorded("monitor", of_monitoring)
def monitor(config: str, file: str | None = None, scheduled: bool = False, notify: bool = False) -> list[Finding]:
    """Check the recent rows for drift, and send the alerts that are news.

    Args:
        config: The path of drol.yaml.
        file: Check this file as a whole, and not the data's last rows. It raises and clears no alert unless asked.
        scheduled: Take the time that the run was due for now, and alert on a feed that has stopped.
        notify: Let the file raise and clear alerts.
    """
    is_trial = file is not None and not notify
    with operation(config, "monitor", silent=is_trial) as workspace:
        due = workspace.config.local_time(runtime.flow_run.scheduled_start_time) if scheduled else None
        findings = check_drift(workspace, file, due)
        if is_trial:
            return findings
        checked = {finding.site for finding in findings if finding.check == "inputs"}
        all_clear = [Finding(site, "recent_rows", "ok", "") for site in checked]
        if any(map(workspace.config.is_source, checked)):
            all_clear.append(Finding("", "inputs", "ok", ""))
        try:
            alerts.notify(workspace.config, [*findings, *all_clear], monitored=True)
        except alerts.DeliveryError:
            for finding in findings:
                if finding.status == "alert":
                    log.warning("%s: %s", finding.site, finding.message)
            raise
        return findings
