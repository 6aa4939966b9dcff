"""Gathers what the workspace knows into one page, with no script and nothing fetched."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from drol.charts import periods
from drol.checks.evaluation import METHODS, Evaluation, comparable, score_frame, site_table, summary_table
from drol.checks.verdict import figure, verdict
from drol.errors import listing
from drol.io.store import evaluation_name
from drol.io.workspace import Workspace
from drol.method.notes import ASSUMPTION
from drol.operations.status import status
from drol.report.attention import items
from drol.report.targets import Target, targets

_CHARTED = 20  # sites or periods
_RECENT = 40
_RIVALS = {"drol": "DRoL", "pooled": "Pooled model", "constant": "Constant"}


def render(workspace: Workspace) -> str:
    workspace.require_models()
    config, found, log = workspace.config, status(workspace), workspace.alerts
    alerts, to_do = items(workspace, found)
    shown = targets(workspace, [site for site in found.sites if site.role != "source"])
    decisions = [
        (decision, serving.site.find(decision.on))
        for serving in workspace.servings()
        for decision in serving.site.decisions
        if decision.verdict != "recorded"
    ]
    environment = Environment(
        loader=PackageLoader("drol.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"figure": figure, "listing": listing, "prose": _prose}
    return environment.get_template("page.html").render(
        config=config,
        now=config.local_time(),
        monitored_at=log.monitored_at and config.local_time(log.monitored_at),
        last_row=max((site.last_row for site in found.sites if site.last_row), default=None),
        alerts=alerts,
        to_do=to_do,
        targets=shown,
        errors_chart=_errors_chart(shown),
        sources=[site for site in found.sites if site.role == "source"],
        evaluation=_evaluation(workspace),
        assumption=ASSUMPTION,
        builds=workspace.builds[::-1][:_RECENT],
        decisions=sorted(decisions, key=lambda pair: pair[0].at)[::-1][:_RECENT],
        closed=[alert for alert in log.alerts if not log.is_open(alert)][::-1][:_RECENT],
    )


def _errors_chart(shown: list[Target]) -> str:
    errors = {each.status.site: {"drol": each.status.rmse, **each.rivals} for each in shown if each.status.rmse}
    table = pd.DataFrame(errors).T.reindex(columns=list(_RIVALS)).sort_values("drol", ascending=False)
    return periods.dots(table.head(_CHARTED).rename(columns=_RIVALS)) if errors else ""


def _evaluation(workspace: Workspace) -> dict[str, Any] | None:
    """The scores of `drol evaluate` whose models are still the ones in use."""
    in_use = {version.mixture for serving in workspace.servings() for version in serving.by_label.values()}
    fitted = [build.fit.period for build in workspace.builds if not build.fit.forward]
    stored = [workspace.store.find(evaluation_name(period), Evaluation) for period in fitted]
    evaluations = comparable([found for found in stored if found and in_use.issuperset(found.mixtures)])
    if not evaluations:
        return None
    scored = [evaluation.period for evaluation in evaluations]
    by_period = score_frame(evaluations).pivot_table("rmse", "period", "method").reindex(scored, columns=list(_RIVALS))
    return {
        "verdict": verdict(evaluations),
        "periods": scored,
        "unscored": [period for period in fitted if period not in scored],
        "methods": summary_table(evaluations).rename(index=METHODS).to_dict("index"),
        "has_chances": summary_table(evaluations).brier.notna().any(),
        "sites": site_table(evaluations).rename(columns=_RIVALS),
        "chart": periods.dots(by_period.tail(_CHARTED).rename(columns=_RIVALS)),
    }


def _prose(text: str) -> Markup:
    """A message, with its `commands` set as code."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Markup().join(Markup("<code>%s</code>") % part if at % 2 else escape(part) for at, part in enumerate(parts))
