"""Each flow's result, in tables and words."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drol.checks.evaluation import Evaluation, score_rows, site_table, summary_table
from drol.checks.findings import Finding
from drol.checks.verdict import verdict
from drol.errors import listing
from drol.io.workspace import Workspace
from drol.method.notes import ASSUMPTION, Note
from drol.method.records import Mixture
from drol.names import key
from drol.project import promotion
from drol.project.config import Config
from drol.project.history import Serving, Version
from flows.operation import Outcome
from flows.results import Result, Rows, heaviest

ALERT = 3  # the exit code
_MOST_NOTES = 8
_WEIGHTS_WIDTH = 30


def of_training(config: Config, outcome: Outcome) -> Result:
    """All models as data; as tables, the last period's and the forward ones."""
    workspace, models, tables = Workspace(config), [], []
    servings = {key(serving.site.name): serving for serving in workspace.servings()}
    own = [build for build in outcome.builds if not build.fit.forward]
    notes: dict[Note, list[str]] = {}
    for build in outcome.builds:
        rows = []
        for target in build.targets:
            serving = servings[key(target.site)]
            version = serving.site.find((build.fit.label, target.mixture))
            if version is None or serving.stopped:
                continue
            mixture = workspace.store.get(target.mixture, Mixture)
            models.append(
                {
                    "period": build.fit.label,
                    "target": target.site,
                    "model": config.registered_name(target.site),
                    "version": version.number,
                    "weights": mixture.weight_by_source,
                    "pooling": mixture.pooling,
                    "expected_rmse": mixture.expected_rmse,
                    "realised_rmse": target.score and target.score.rmse,
                    "worst_case_reward": mixture.worst_case_reward,
                    "realised_reward": target.score and target.score.reward,
                    "overlap": version.overlap(mixture.verdict),
                    "finished": not build.fit.forward and build.fit.finished,
                    "promotion": _promotion(serving, version),
                    "notes": [note.text for note in (*build.validation.notes, *mixture.notes)],
                }
            )
            rows.append(_model_row(models[-1], is_champion=version == serving.champion))
            for note in mixture.notes if own and build is own[-1] else ():
                notes.setdefault(note, []).append(target.site)
        if build.fit.forward or build is own[-1]:
            tables.append(Rows(rows, f"{build.fit.label}, fitted to {build.fit.rows_used}"))
    # Overlap notes are many and alike, so the rarer kinds go first.
    in_order = sorted(notes, key=lambda note: note.kind == "overlap")
    lines = [f"Note ({listing(notes[note], 4)}): {note.text}" for note in in_order[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        lines.append(f"{len(notes) - _MOST_NOTES} more notes are in `drol report`.")
    shown = [servings[site] for site in dict.fromkeys(key(model["target"]) for model in models)]
    held = [found for serving in shown for found in promotion.findings(serving) if found.check == "promotion"]
    lines += [f"{found.site}: {found.message}" for found in held if found.status == "alert"]
    if doubtful := [serving.site.name for serving in shown if serving.champion and serving.champion.doubt]:
        lines.append(
            f"Served, with a warning on each prediction about overlap: {listing(doubtful)}. See `drol status`."
        )
    if models:
        lines.append(f"* is the champion. RMSE is in the units of {config.columns.outcome}. {ASSUMPTION}")
    return _with_work_done(Result({"models": models}, tables, lines), outcome)


def repeated(result: Result) -> Result:
    """What the same training run would say a second time."""
    return _with_work_done(Result({"models": result.data["models"]}, result.tables, result.lines[:-1]), Outcome())


def _with_work_done(result: Result, outcome: Outcome) -> Result:
    line = f"{outcome.fitted} source models fitted, {outcome.registered} model versions registered."
    data = {"fitted": outcome.fitted, "registered": outcome.registered, **result.data}
    return Result(data, result.tables, [*result.lines, line])


def of_builds(_: Config, outcome: Outcome) -> Result:
    """Of a subflow, whose models are neither judged nor registered yet."""
    lines = [
        f"{build.fit.label}: {len(build.targets)} targets weighed over {len(build.models)} sources, {outcome.fitted} "
        f"of them newly fitted to {build.fit.rows_used}. {build.validation.rows:,} rows met the contract."
        for build in outcome.builds
    ]
    notes = [note.text for build in outcome.builds for note in (*build.broken, *build.validation.notes)]
    return Result(None, lines=[*notes[:_MOST_NOTES], *lines] or ["There was nothing to fit."])


def of_evaluation(config: Config, evaluations: Sequence[Evaluation]) -> Result:
    names = {"worst_rmse": "worst rmse", "worst_site": "worst reward", "mean_site": "mean reward"}
    summary = summary_table(evaluations).drop(columns="width")
    summary = summary.drop(columns=["mae", "worst_site", "mean_site"] if summary.brier.notna().any() else [])
    by_method = summary.rename(columns=names).reset_index().to_dict("records")
    by_site = site_table(evaluations).sort_values("drol", ascending=False).reset_index().to_dict("records")
    tables = [
        Rows(by_method, f"By method. Errors are in the units of {config.columns.outcome}"),
        Rows(by_site, "RMSE by site, the highest first"),
    ]
    return Result(list(score_rows(evaluations)), tables, [verdict(evaluations)])


def of_monitoring(_: Config, findings: Sequence[Finding]) -> Result:
    counts = Counter(finding.status for finding in findings)
    rows = [finding.row() for finding in findings if finding.status == "alert"]
    unknown: dict[tuple[str, str], list[str]] = {}
    for finding in (finding for finding in findings if finding.status == "unknown"):
        unknown.setdefault((finding.check, finding.message), []).append(finding.site)
    rows += [Finding(listing(sites, 4), check, "unknown", text).row() for (check, text), sites in unknown.items()]
    summary = ", ".join(f"{counts[status]} {status}" for status in ("alert", "unknown", "ok"))
    data = [finding.row() for finding in findings]
    return Result(data, [Rows(rows)], [f"Checks: {summary}."], exit_code=ALERT if counts["alert"] else 0)


def of_files(_: Config, files: Sequence[Path]) -> Result:
    """Of a federated step."""
    lines = [
        "`drol federate show FILE` prints all that a file holds." if files else "Every summary is already answered."
    ]
    return Result({"files": list(map(str, files))}, (), lines, [f"Hand on {file}" for file in files])


def _model_row(model: dict[str, Any], *, is_champion: bool) -> dict[str, Any]:
    return {
        "target": model["target"],
        "version": f"{model['version']}{'*' if is_champion else ''}",
        "rmse": model["realised_rmse"],
        "expected rmse": model["expected_rmse"],
        "reward": model["realised_reward"],
        "est. worst": model["worst_case_reward"],
        "overlap": model["overlap"],
        "pooling": model["pooling"],
        "heaviest sources": heaviest(model["weights"], _WEIGHTS_WIDTH),
    }


def _promotion(serving: Serving, version: Version) -> dict[str, Any] | None:
    decision, champion = serving.decision(version), serving.champion
    if decision.verdict == "recorded":
        return None
    if champion and decision.verdict == "promoted" and version != champion:
        later = champion.fit.period != version.fit.period
        reason = "the champion serves a later period" if later else "the champion has seen the period's own rows"
        return {"promoted": False, "reason": f"{reason}, {champion.fit.period}"}
    return {"promoted": version == champion, "reason": decision.reason}
