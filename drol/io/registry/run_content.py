"""The metrics, parameters and documents that each MLflow run holds."""

import json
import math
from dataclasses import asdict, dataclass
from datetime import UTC
from typing import Any
from urllib.parse import quote, urlencode

from drol.checks.evaluation import Evaluation, score_rows, summary_table
from drol.checks.verdict import verdict
from drol.method.notes import ASSUMPTION
from drol.method.records import Mixture
from drol.method.settings import Settings
from drol.names import slug
from drol.project.config import Config
from drol.project.history import Serving, Version
from drol.project.ledger import Build

_REWARDS = ("estimated_worst_case_reward", "realised_reward")
_MOST_CHARTED = 5  # MLflow draws one run's lines in one colour, with only so many kinds of dash


@dataclass(frozen=True)
class Content:
    metrics: dict[str, float]
    params: dict[str, str]
    documents: dict[str, Any]


def tags(mixture: Mixture) -> dict[str, str]:
    return {"drol.target": mixture.target, "drol.overlap": mixture.verdict, "mlflow.note.content": ASSUMPTION}


def promotion(serving: Serving, version: Version) -> str:
    """What the gate, or a person, decided. Empty for a model that was never a candidate."""
    decision = serving.decision(version)
    if version.withdrawn:
        return "withdrawn: its rows have left the data"
    if decision.verdict == "recorded":
        return ""
    return f"{'promoted' if decision.verdict == 'promoted' else 'not promoted'}: {decision.reason}"


def timeline_point(version: Version, mixture: Mixture) -> dict[str, float]:
    weights = {
        f"weight/{slug(site)}": float(weight) for site, weight in zip(mixture.models, mixture.weights, strict=True)
    }
    rewards = [mixture.worst_case_reward, *([version.score.reward] if version.score else [])]
    return {**weights, "pooling": mixture.pooling, **dict(zip(_REWARDS, rewards, strict=False))}


def of_version(version: Version, mixture: Mixture, build: Build | None) -> Content:
    """`build` is None once a later fit has replaced the version's own."""
    fit, metrics = version.fit, timeline_point(version, mixture)
    metrics |= {"level": mixture.level, "radius": mixture.radius, "rows": mixture.rows}
    for site, overlap in zip(mixture.models, mixture.overlaps, strict=True):
        if not math.isnan(overlap.effective_rows):
            metrics[f"effective_sample_size/{slug(site)}"] = overlap.effective_rows
    if version.score:
        metrics["realised_rmse"] = version.score.rmse
    if mixture.expected_rmse is not None:
        metrics["expected_rmse"] = mixture.expected_rmse
    params = {
        name.removeprefix("model."): value for name, value in fit.terms.method.items() if name.startswith("model.")
    }
    if fit.forward:
        params["same_days"] = str(False)
    if fit.federated and params["density_ratio"] == Settings.density_ratio:
        params["density_ratio"] = "moments"
    params |= {"outcome_transform": mixture.schema.transform, "features": ", ".join(mixture.schema.features)}
    params |= {"trained_on": ", ".join(fit.trained_on), "fingerprint": mixture.fingerprint}
    documents: dict[str, Any] = {
        "gamma.json": {
            "sources": list(mixture.models),
            "corrected": mixture.gamma.tolist(),
            "plugin": mixture.gamma_plugin.tolist(),
        },
        "diagnostics.json": {
            "sources": json.loads(mixture.diagnostics().to_json(orient="index")),
            "notes": [note.text for note in mixture.notes],
            "assumption": ASSUMPTION,
        },
    }
    if build:
        documents["validation.json"] = _validation(build)
        documents["fingerprints.json"] = {
            "source_rows": {source.site: source.fingerprint for source in build.sources},
            "source_models": mixture.models,
            "target_rows": build.stored_rows(version.site),
        }
    return Content(metrics, params, documents)


def of_build(build: Build) -> Content:
    rewards = [target.score.reward for target in build.targets if target.score]
    metrics: dict[str, float] = {"sources": len(build.models), "targets": len(build.targets)}
    if rewards:
        metrics |= {"worst_realised_reward": min(rewards), "mean_realised_reward": sum(rewards) / len(rewards)}
    return Content(metrics, {}, {"validation.json": _validation(build)})


def _validation(build: Build) -> dict[str, Any]:
    return {"passed": True, **asdict(build.validation), "notes": [note.text for note in build.validation.notes]}


def of_evaluation(evaluation: Evaluation) -> Content:
    table = summary_table([evaluation])
    metrics = {f"{column}/{method}": value for (method, column), value in table.stack().dropna().items()}
    document = {
        "verdict": verdict([evaluation]),
        "scores": list(score_rows([evaluation])),
        "by_radius": evaluation.by_radius,
    }
    return Content(metrics, {"left_out_sources": str(evaluation.left_out_sources)}, {"evaluation.json": document})


def position(config: Config, period: str) -> tuple[int, int]:
    """A period's (timestamp in milliseconds, step) on a timeline. Charts plot the timestamp, its first day."""
    step = config.calendar.parse(period)
    return (
        0
        if config.period == "all"
        else max(0, int(config.calendar.start(step).replace(tzinfo=UTC, hour=12).timestamp() * 1000))
    ), step


def chart_links(experiment: str, run: str, metrics: dict[str, float]) -> str:
    """Markdown that opens MLflow's own chart of a timeline run, given its latest values."""
    weights = sorted((name for name in metrics if name.startswith("weight/")), key=lambda name: -metrics[name])
    weights = [*weights[:_MOST_CHARTED], "pooling"]
    rewards = [name for name in _REWARDS if name in metrics]

    def link(title: str, names: list[str]) -> str:
        query = {"runs": [run], "metric": names[0], "experiments": [experiment], "plot_metric_keys": names}
        encoded = urlencode(
            {name: json.dumps(value, separators=(",", ":")) for name, value in query.items()}, quote_via=quote
        )
        return f"[{title}](#/metric?{encoded}&x_axis=wall&y_axis_scale=linear&line_smoothness=1&show_point=true)"

    charts = [
        link("Weights and rewards by period", weights + rewards),
        link("weights only", weights),
        link("rewards only", rewards),
    ]
    return f"{' · '.join(charts)}\n\n{ASSUMPTION}"
