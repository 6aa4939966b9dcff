"""The runs that follow a target, or all of them, across periods.

MLflow draws one run's metrics in one colour and cannot name periods, so each run also holds a page of figures.
"""

from collections.abc import Callable, Sequence
from datetime import UTC
from html import escape

import pandas as pd
from mlflow.entities import Metric

from drol.fingerprint import fingerprint
from drol.io.registry import run_content
from drol.io.registry.tracking import CONTENT, NOTE, Tracker
from drol.method.notes import ASSUMPTION
from drol.names import slug
from drol.project.config import Config
from drol.project.history import Serving, Version

_FIGURE, _DRAWN = "by-period.html", "drol.figure"
_VIEW = "?workflowType=machine_learning"  # or MLflow opens its pages on traces
_PERIODS = 48  # the latest, in a figure
_WIDTH = 450  # fits MLflow's pane on a laptop
_STYLE = """body { font: 14px system-ui; background: #fff; }
figure { display: inline-block; vertical-align: top; margin: 0 12px 12px 0; }"""


def chart_target(tracker: Tracker, serving: Serving) -> str:
    """Returns the link to the figure."""
    site, shown = serving.site.name, dict(list(serving.timeline.items())[-_PERIODS:])
    run = _stepped_run(tracker, site, [version for version in serving.by_label.values() if not version.fit.forward])

    def draw() -> str:
        from drol.charts import periods

        if not shown:
            return _page(f"No model of {site} is in use", {})
        table, outcome = _figures(tracker, shown), tracker.config.columns.outcome
        weights = pd.DataFrame([tracker.mixture(v.mixture).weight_by_source for v in shown.values()], list(shown))
        is_many = weights.shape[1] > periods.MOST_COLOURED
        figures = {
            "Weight of each source that had any" if is_many else "Weight of each source": (
                periods.weights_grid(weights) if is_many else periods.weights_bars(weights, _WIDTH)
            ),
            f"RMSE, in the units of {outcome}": periods.dots(table[["Measured", "Expected"]], _WIDTH),
            "Reward": periods.dots(table[["Realised", "Estimated worst case"]], _WIDTH),
        }
        pooling = [f"{tracker.mixture(version.mixture).pooling:.2f}" for version in shown.values()]
        earlier = f" now, and has run from {min(pooling)} to {max(pooling)}" if len(set(pooling)) > 1 else ""
        shared = f"Pooling, the part from one model of all sources, is {pooling[-1]}{earlier}."
        return _page(f"{site} by period", figures, f"{shared} The weights divide the rest.")

    return _link(tracker, *run, fingerprint([(name, v.mixture, v.score) for name, v in shown.items()]), draw)


def chart_project(tracker: Tracker, servings: Sequence[Serving]) -> str:
    """Returns the link to the figure of worst-case rewards."""
    run = tracker.run("overview", "rewards by period", {"drol.kind": "overview"})
    timelines = [serving.timeline for serving in servings if not serving.stopped]

    def draw() -> str:
        from drol.charts.periods import dots

        if not any(timelines):
            return _page(f"{tracker.config.name} has no model yet", {})
        ranked = sorted(
            (pair for timeline in timelines for pair in timeline.items()),
            key=lambda pair: pair[1].fit.rank(tracker.config.calendar),
        )
        rows = pd.concat([_figures(tracker, timeline) for timeline in timelines if timeline]).groupby(level=0)
        lowest, mean, highest = (
            rows.agg(how).reindex(list(dict(ranked))[-_PERIODS:]) for how in ("min", "mean", "max")
        )
        rewards = {
            "Realised, at the worst target": lowest["Realised"],
            "Estimated worst case, at the lowest target": lowest["Estimated worst case"],
            "Realised, mean of the targets": mean["Realised"],
        }
        errors = {
            "Measured, at the worst target": highest["Measured"],
            "Expected, mean of the targets": mean["Expected"],
            "Measured, mean of the targets": mean["Measured"],
        }
        panels = {"Reward": rewards, f"RMSE, in the units of {tracker.config.columns.outcome}": errors}
        figures = {name: dots(pd.DataFrame(columns), _WIDTH) for name, columns in panels.items()}
        return _page(f"{tracker.config.name}: worst-case rewards by period", figures)

    digest = fingerprint([(name, v.mixture, v.score) for timeline in timelines for name, v in timeline.items()])
    return _link(tracker, run.info.run_id, run.data.tags.get(_DRAWN), digest, draw)


def _figures(tracker: Tracker, timeline: dict[str, Version]) -> pd.DataFrame:
    mixtures = [(version.score, tracker.mixture(version.mixture)) for version in timeline.values()]
    rows = [(s and s.rmse, m.expected_rmse, s and s.reward, m.worst_case_reward) for s, m in mixtures]
    return pd.DataFrame(rows, list(timeline), ["Measured", "Expected", "Realised", "Estimated worst case"], float)


def _page(title: str, figures: dict[str, str], lead: str = "") -> str:
    body = "".join(f"<figure><p><b>{escape(name)}</b></p>{svg}</figure>" for name, svg in figures.items())
    head = f'<!doctype html><meta charset="utf-8"><style>{_STYLE}</style>'
    return f"{head}<h3>{escape(title)}</h3><p>{lead}</p>{body}<p>{ASSUMPTION if figures else ''}</p>"


def _link(tracker: Tracker, run: str, drawn: str | None, digest: str, draw: Callable[[], str]) -> str:
    """The figure is drawn again only if what it shows has changed, or it was lost."""
    client, link = tracker.client, f"#/experiments/{tracker.experiment}/runs/{run}/artifacts/{_FIGURE}{_VIEW}"
    if drawn != digest or not client.list_artifacts(run):
        client.log_text(run, draw(), _FIGURE)
        client.set_tag(run, NOTE, f"[The figures]({link})\n\n{ASSUMPTION}")
        client.set_terminated(run)
        client.set_tag(run, _DRAWN, digest)
    return link


def _stepped_run(tracker: Tracker, site: str, versions: Sequence[Version]) -> tuple[str, str | None]:
    """One run whose steps are periods. Returns its ID, and the digest of its figure."""
    identity, run, done = f"timeline {slug(site)}", None, 0
    marks = [fingerprint(version.fit.period, version.mixture, version.score) for version in versions]
    for found in tracker.active(identity):
        count, _, digest = found.data.tags.get(CONTENT, "0").partition(" ")
        if run is None and digest == fingerprint(marks[: int(count)]):
            run, done = found, int(count)
        else:  # a logged step cannot be replaced, only doubled
            tracker.client.delete_run(found.info.run_id)
    if run is None or done < len(marks):
        run = run or tracker.start(identity, f"{site} timeline", {"drol.kind": "timeline", "drol.target": site})
        points = [
            Metric(name, value, *_position(tracker.config, version.fit.period))
            for version in versions[done:]
            for name, value in run_content.timeline_point(version, tracker.mixture(version.mixture)).items()
        ]
        tracker.client.log_batch(run.info.run_id, points)
        tracker.finish(run, f"{len(marks)} {fingerprint(marks)}")
    return run.info.run_id, run.data.tags.get(_DRAWN)


def _position(config: Config, period: str) -> tuple[int, int]:
    """A period's (timestamp in milliseconds, step) on a timeline. Charts plot the timestamp, its first day."""
    step = config.calendar.parse(period)
    if config.period == "all":
        return 0, step
    return max(0, int(config.calendar.start(step).replace(tzinfo=UTC, hour=12).timestamp() * 1000)), step
