"""Whether a site still delivers rows."""

from datetime import datetime, timedelta

from drol.checks.findings import Finding
from drol.io.workspace import Workspace
from drol.names import key

_PATIENCE = (timedelta(days=30), 3)  # and at least this many of the data's steps


def check_feed(workspace: Workspace, site: str, due: datetime | None = None) -> Finding | None:
    """None while its rows reach nearly to the data's end or, for a scheduled run, to when that was `due`.

    With nobody watching, a feed that has stopped is worth an alert.
    """
    data, days = workspace.data, workspace.config.monitor_days
    span, now = data.spans.get(key(site)), due or data.extent.end
    patience = max(timedelta(days=days) if days else _PATIENCE[0], timedelta(seconds=_PATIENCE[1] * data.step))
    if span and (not workspace.config.columns.time or span.last >= now - patience):
        return None
    silence = f"The last row is of {span.last:%Y-%m-%d}" if span else "The data hold no row of this site"
    message = f"{silence}, so nothing can be checked. See that its feed is running."
    return Finding(site, "recent_rows", "alert" if due else "unknown", message)
