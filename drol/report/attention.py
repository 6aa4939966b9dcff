"""What needs attention now, the most urgent first, each with its picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from drol.charts import periods, rows
from drol.io.workspace import Workspace
from drol.method.records import Mixture
from drol.names import key
from drol.operations.status import ANSWER, Status, open_alerts
from drol.project.alerts import Alert

_TITLES = {  # in order of urgency, after a failed run
    "server_stopped": "The schedules have stopped",
    "recent_rows": "Rows have stopped arriving",
    "inputs": "A feature looks wrong",
    "reward": "Predictions have got worse",
    "source_fit": "Labels no longer follow the model",
    "source_labels": "Its labels look broken",
    "promotion": "A new model was held back",
    "weights": "The weights are out of date",
    "overlap": "Unlike any source",
}
_PICTURES = 250
_SOURCES = 10


@dataclass(frozen=True)
class Item:
    title: str
    text: str
    sites: Sequence[str] = ()
    since: datetime | None = None
    picture: str = ""
    waiting: Sequence[str] = ()  # the channels that have not taken it


def items(workspace: Workspace, status: Status) -> tuple[list[Item], list[Item]]:
    """The open alerts, and what else there is to do."""
    log, order = workspace.alerts, list(_TITLES)
    alerts = [*log.open(""), *(a for site in status.sites for a in open_alerts(workspace.serving(site.site), log))]
    alerts.sort(key=lambda alert: order.index(alert.check) if alert.check in order else -1)
    raised = [
        Item(
            _TITLES.get(alert.check) or alert.check.replace("_", " ").capitalize(),
            alert.now,
            [alert.site] if alert.site else [],
            workspace.config.local_time(datetime.fromisoformat(alert.since or alert.at)) if alert.at else None,
            _picture(workspace, alert) if position < _PICTURES else "",
            alert.undelivered,
        )
        for position, alert in enumerate(alerts)
    ]
    sites_by_text: dict[str, list[str]] = {note: [] for note in status.notes if note not in [a.now for a in alerts]}
    for site in status.sites:
        for text in (text for text in site.to_do if text != ANSWER):
            sites_by_text.setdefault(text, []).append(site.site)
    return raised, [Item("To do", text, sites) for text, sites in sites_by_text.items()]


def _picture(workspace: Workspace, alert: Alert) -> str:
    """Empty for an alert that rests on no figures, such as a failed run."""
    if alert.trace:
        return rows.over_time(alert.trace)
    serving = workspace.serving(alert.site)

    def by_source(name: str | None, column: str) -> pd.Series:
        return workspace.store.get(name, Mixture).diagnostics()[column] if name else pd.Series()

    champion, newest = (version.mixture if version else None for version in (serving.champion, serving.newest))
    if alert.check == "overlap" and champion:
        table = pd.DataFrame({"Rows like this site's": by_source(champion, "effective_sample_size")})
        return periods.dots(table.assign(**{"All rows": by_source(champion, "rows")}).head(_SOURCES))
    if alert.check == "promotion":
        errors = {"Held back: RMSE": by_source(newest, "held_out_rmse"), "In use": by_source(champion, "held_out_rmse")}
        return periods.dots(pd.DataFrame(errors).sort_values("Held back: RMSE", ascending=False).head(_SOURCES))
    if alert.check == "source_labels":
        return _labels_by_source(workspace, alert.site)
    return ""


def _labels_by_source(workspace: Workspace, site: str) -> str:
    """In the latest fit that found the source broken."""
    for build in reversed(workspace.builds):
        if build.sources and any(key(note.site) == key(site) for note in build.broken):
            models = sorted(workspace.store.source_models(build.models), key=lambda model: key(model.site) != key(site))
            figures = {
                m.site: (np.sqrt(m.outcome_variance), np.sqrt(m.residual_variance), m.outcome_mean) for m in models
            }
            table = pd.DataFrame(figures, ["Labels' spread", "Error", "Mean"]).T
            return periods.dots(table.head(_SOURCES))
    return ""
