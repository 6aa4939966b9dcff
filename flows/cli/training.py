"""Commands that fit and register models."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from drol.errors import DrolError, ServiceError, listing
from drol.names import key
from drol.project.config import Config, load_config
from flows.cli.display import Result
from flows.cli.running import absolute, quick_imports
from flows.servers.services import prefect_api

if TYPE_CHECKING:
    from drol.method.notes import Note
    from drol.project.history import Serving, Version
    from flows.operation import Outcome

_MOST_NOTES = 8
_MOST_WEIGHTS = 5


def run(options: Namespace) -> Result:
    config = load_config(options.config)
    with _ready_to_train(config):
        from flows import training

        return describe(config, training.run(str(config.path), options.period))


def backfill(options: Namespace) -> Result:
    config = load_config(options.config)
    with _ready_to_train(config):
        from flows import training

        return describe(config, training.backfill(str(config.path), options.start, options.end))


def onboard(options: Namespace) -> Result:
    config = load_config(options.config)
    with _ready_to_train(config):
        from flows import onboarding

        return describe(config, onboarding.onboard(str(config.path), absolute(options.file), options.period))


@contextmanager
def _ready_to_train(config: Config) -> Iterator[None]:
    """Loads the flows, opens MLflow and scans the files while the server starts."""
    with prefect_api(config) as wait:
        with quick_imports():
            from drol.io.registry.connection import prepare_local_store
            from drol.io.workspace import Workspace
            from flows import onboarding, training  # noqa: F401

        with suppress(DrolError, ServiceError):  # the flow meets the same fault, and alerts on it
            prepare_local_store(config)
            _ = Workspace(config).data
        wait()
        yield


def describe(config: Config, outcome: "Outcome") -> Result:
    """All models as data; as a table, the last period's and the forward ones."""
    from drol.io.workspace import Workspace
    from drol.method.notes import ASSUMPTION
    from drol.method.records import Mixture
    from drol.project import promotion

    workspace, models, rows = Workspace(config), [], []
    servings = {key(serving.site.name): serving for serving in workspace.servings()}
    own = [build for build in outcome.builds if not build.fit.forward]
    notes: dict[Note, list[str]] = {}
    for build in outcome.builds:
        for target in build.targets:
            serving = servings[key(target.site)]
            version = serving.site.find((build.fit.label, target.mixture))
            if version is None or serving.stopped:
                continue
            mixture = workspace.store.get(target.mixture, Mixture)
            weights = dict(zip(mixture.models, mixture.weights.tolist(), strict=True))
            model = {
                "period": build.fit.label,
                "target": target.site,
                "model": config.registered_name(target.site),
                "version": version.number,
                "weights": weights,
                "pooling": mixture.pooling,
                "expected_rmse": mixture.expected_rmse,
                "worst_case_reward": mixture.worst_case_reward,
                "realised_reward": target.score and target.score.reward,
                "overlap": mixture.verdict,
                "finished": not build.fit.forward and build.fit.finished,
                "promotion": _promotion(serving, version),
                "notes": [note.text for note in (*build.validation.notes, *mixture.notes)],
            }
            models.append(model)
            if build.fit.forward or build is own[-1]:
                heaviest = Counter(weights).most_common(_MOST_WEIGHTS)
                rows.append(
                    {
                        "period": build.fit.label,
                        "target": target.site,
                        "version": f"{version.number} champion" if version == serving.champion else str(version.number),
                        "weights": ", ".join(f"{site} {weight:.2f}" for site, weight in heaviest if weight >= 0.005),
                        "pooling": mixture.pooling,
                        "exp. rmse": mixture.expected_rmse,
                        "est. worst": mixture.worst_case_reward,
                        "realised": model["realised_reward"],
                        "overlap": mixture.verdict,
                    }
                )
                for note in () if build.fit.forward else mixture.notes:
                    notes.setdefault(note, []).append(target.site)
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
    lines += [ASSUMPTION, f"{outcome.fitted} source models fitted, {outcome.registered} model versions registered."]
    return Result({"fitted": outcome.fitted, "registered": outcome.registered, "models": models}, rows, lines)


def _promotion(serving: "Serving", version: "Version") -> dict[str, Any] | None:
    decision, champion = serving.decision(version), serving.champion
    if decision.verdict == "recorded":
        return None
    if champion and decision.verdict == "promoted" and version != champion:
        later = champion.fit.period != version.fit.period
        reason = "the champion serves a later period" if later else "the champion has seen the period's own rows"
        return {"promoted": False, "reason": f"{reason}, {champion.fit.period}"}
    return {"promoted": version == champion, "reason": decision.reason}
