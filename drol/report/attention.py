"""What needs attention now, the most urgent first, each with its picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from drol.charts import periods, rows
from drol.charts.canvas import short
from drol.errors import DrolError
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
_SOURCES = 6
_PERIODS = 6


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
    draw = {
        "recent_rows": _rows_by_period,
        "overlap": _farthest_feature,
        "promotion": _errors_by_source,
        "source_labels": _labels_by_source,
    }
    return draw[alert.check](workspace, alert.site) if alert.check in draw else ""


def _rows_by_period(workspace: Workspace, site: str) -> str:
    try:
        counts = pd.Series(workspace.data.rows).unstack(fill_value=0).tail(_PERIODS)
    except DrolError:  # the list of things to do has the cause
        return ""
    table = pd.DataFrame({"Rows of this site": counts.get(key(site), 0), "Of the median site": counts.median(axis=1)})
    return periods.dots(table.rename(index=workspace.config.calendar.name))


def _farthest_feature(workspace: Workspace, site: str) -> str:
    """Where the site's values lie beside the sources', in the latest period that has its rows."""
    for build in reversed(workspace.builds):
        if not build.fit.forward and build.sources and build.stored_rows(site):
            names = {each: build.stored_rows(each) for each in (site, *(s.site for s in build.sources[:_SOURCES]))}
            frames = {each: workspace.store.table(name).frame() for each, name in names.items() if name}
            values = pd.concat(frames).select_dtypes("number")
            others = values.drop(site)
            if len(gaps := ((values.loc[site].mean() - others.mean()) / others.std()).abs().dropna()):
                table = (
                    values[gaps.idxmax()].groupby(level=0, sort=False).quantile([0.5, 0.05, 0.95]).unstack(sort=False)
                )
                columns = [f"Median {short(gaps.idxmax(), 14)}", "Lowest 5%", "Highest 5%"]
                return periods.dots(table.set_axis(columns, axis=1), from_zero=False)
    return ""


def _errors_by_source(workspace: Workspace, site: str) -> str:
    serving = workspace.serving(site)
    errors = {
        name: workspace.store.get(version.mixture, Mixture).diagnostics()["held_out_rmse"]
        for name, version in (("Error of the one held back", serving.newest), ("In use", serving.champion))
        if version
    }
    return periods.dots(pd.DataFrame(errors).sort_values(list(errors), ascending=False).head(_SOURCES))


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
