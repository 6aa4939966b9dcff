"""The metrics, parameters and documents that each MLflow run holds."""

import json
import math
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from drol.checks.evaluation import Evaluation, score_rows, summary_table
from drol.checks.verdict import verdict
from drol.io.store import Store
from drol.method.importance import importances
from drol.method.notes import ASSUMPTION
from drol.method.records import Mixture
from drol.method.settings import Settings
from drol.names import slug
from drol.project.history import Serving, Version
from drol.project.ledger import Build

_REWARDS = ("estimated_worst_case_reward", "realised_reward")
_MOST_IMPORTANCES = 30  # as metrics


@dataclass(frozen=True)
class Content:
    metrics: dict[str, float]
    params: dict[str, str]
    documents: dict[str, Any]


def tags(version: Version, mixture: Mixture) -> dict[str, str]:
    overlap = version.overlap(mixture.verdict)
    return {"drol.target": mixture.target, "drol.overlap": overlap, "mlflow.note.content": ASSUMPTION}


def promotion(serving: Serving, version: Version) -> str:
    """What the gate, or a person, decided. Empty for a model that was never a candidate."""
    decision = serving.decision(version)
    if version.withdrawn:
        return "withdrawn: its rows have left the data"
    if decision.verdict == "recorded":
        return ""
    return f"{'promoted' if decision.verdict == 'promoted' else 'not promoted'}: {decision.reason}"


def timeline_point(version: Version, mixture: Mixture) -> dict[str, float]:
    weights = {f"weight/{slug(site)}": weight for site, weight in mixture.weight_by_source.items()}
    rewards = [mixture.worst_case_reward, *([version.score.reward] if version.score else [])]
    return {**weights, "pooling": mixture.pooling, **dict(zip(_REWARDS, rewards, strict=False))}


def of_version(version: Version, mixture: Mixture, build: Build | None, store: Store) -> Content:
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
    if shares := stored_importances(store, version, build):
        documents["importances.json"] = shares
        metrics |= {f"importance/{slug(name)}": shares[name] for name in list(shares)[:_MOST_IMPORTANCES]}
    return Content(metrics, params, documents)


def stored_importances(store: Store, version: Version, build: Build | None) -> dict[str, float]:
    """The greatest first. Empty unless the build still has the rows that the version was weighed for."""
    if not (rows := build.rows_behind(version.site, version.mixture) if build else None):
        return {}
    shares = importances(store.robust_model(version.mixture), store.table(rows.covariates))
    return dict(Counter(shares).most_common())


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
