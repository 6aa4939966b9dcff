"""Commands that fit and register models."""

from argparse import Namespace
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from drol.errors import DrolError, listing
from drol.project.config import Config, load_config
from flows.cli.display import Result
from flows.cli.running import absolute, flow_runner

if TYPE_CHECKING:
    from flows.training import Outcome

_MOST_NOTES = 8
_MOST_WEIGHTS = 5


def run(options: Namespace) -> Result:
    return _train(options, "training.run", options.period)


def backfill(options: Namespace) -> Result:
    return _train(options, "training.backfill", options.start, options.end)


def onboard(options: Namespace) -> Result:
    return _train(options, "onboarding.onboard", absolute(options.file), options.period)


def _train(options: Namespace, flow: str, *arguments: Any) -> Result:
    config = load_config(options.config)

    def prepare() -> None:
        from drol.io.registry.tracking import prepare_local_store
        from drol.io.tables.dataset import Dataset

        prepare_local_store(config)
        with suppress(DrolError):  # the flow meets the same fault, and alerts on it
            Dataset(config)

    with flow_runner(config, prepare) as run_flow:
        return describe(config, run_flow(flow, *arguments))


def describe(config: Config, outcome: "Outcome") -> Result:
    """All models as data; as a table, the last period's and the forward ones."""
    from drol.io.store import Store
    from drol.method.notes import ASSUMPTION

    store, models, rows = Store.of(config), [], []
    decisions = {(decision.candidate.site, decision.candidate.label): decision for decision in outcome.decisions}
    closed = [build.label for build in outcome.builds if not build.forward]
    notes: dict[str, list[str]] = {}
    for build in outcome.builds:
        for target in build.targets:
            mixture, decision = store.get(target.mixture), decisions.get((target.site, build.label))
            weights = dict(zip(mixture.models, mixture.weights.tolist(), strict=True))
            model = {
                "period": build.label,
                "target": target.site,
                "model": config.registered_name(target.site),
                "version": target.version,
                "weights": weights,
                "worst_case_reward": mixture.worst_case_reward,
                "realised_reward": target.score and target.score.reward,
                "overlap": mixture.verdict,
                "finished": not build.forward and not build.open_after,
                "promotion": decision and {"promoted": decision.promoted, "reason": decision.reason},
                "notes": [*build.validation.notes, *mixture.notes],
            }
            models.append(model)
            if build.forward or build.label == closed[-1]:
                heaviest = [
                    (site, weight) for site, weight in Counter(weights).most_common(_MOST_WEIGHTS) if weight >= 0.005
                ]
                rows.append(
                    {
                        "period": build.label,
                        "target": target.site,
                        "version": f"{target.version}{' champion' * bool(decision and decision.promoted)}",
                        "weights": ", ".join(f"{site} {weight:.2f}" for site, weight in heaviest),
                        "est. worst": mixture.worst_case_reward,
                        "realised": model["realised_reward"],
                        "overlap": mixture.verdict,
                    }
                )
                for note in mixture.notes if not build.forward else ():
                    notes.setdefault(note, []).append(target.site)
    # Overlap notes are many and alike, so the rarer kinds go first.
    lines = [
        f"Note ({listing(sites, 4)}): {note}"
        for note, sites in sorted(notes.items(), key=lambda item: item[0].startswith("Overlap"))
    ]
    lines = lines[:_MOST_NOTES] + [f"{len(lines) - _MOST_NOTES} more notes are in `drol report`."] * (
        len(lines) > _MOST_NOTES
    )
    lines += [
        f"{d.candidate.site} {d.candidate.label} is not champion: {d.reason}."
        for d in outcome.decisions
        if not d.promoted
    ]
    lines += [
        ASSUMPTION,
        f"{outcome.fitted} source models fitted, {outcome.registered} model versions registered.",
    ]
    return Result({"fitted": outcome.fitted, "registered": outcome.registered, "models": models}, rows, lines)
