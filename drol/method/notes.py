"""Plain warnings about the rows and the fitted mixture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from drol.errors import listing
from drol.method.overlap import Overlap

if TYPE_CHECKING:
    from drol.method.records import SourceModel, TargetSummary

ASSUMPTION = "Estimated rewards hold only if the target is a mixture of the sources."

_LEVEL_ERROR = 0.9  # standard deviations of what the models explain
_RATE_ERROR = 0.08
_LITTLE_LEFT = 0.1


Kind = Literal[
    "level", "conflict", "overlap", "feature", "labels", "broken", "no_correction", "left_out", "rows", "other"
]


@dataclass(frozen=True)
class Note:
    """Code goes by the kind and the site. The text is for people alone."""

    kind: Kind
    text: str
    site: str = ""  # where it concerns exactly one


def notes_on(
    models: Sequence["SourceModel"],
    summary: "TargetSummary",
    overlaps: Sequence[Overlap],
    worst_case: float,
    level_error: float,
) -> Iterator[Note]:
    """The arguments cover the sound sources alone."""
    explained = float(np.median(np.diag(summary.plugin) - (summary.means - summary.centres) ** 2).clip(0))
    is_rate = all(model.folds.is_probability for model in models)
    if level_error > min(_LEVEL_ERROR * explained**0.5, _RATE_ERROR if is_rate else np.inf):
        yield Note(
            "level",
            f"The sources' levels run from {summary.means.min():.4g} to {summary.means.max():.4g}, and the features "
            f"do not fully explain that, so the target's is a guess, give or take {level_error:.2g}. "
            "Its level cannot be known without a few labels: "
            "with some, set `model.use_target_labels: true` in the config, or pass `y_target` to the estimator.",
        )
    if len(models) > 1 and worst_case < _LITTLE_LEFT * explained:
        yield Note(
            "conflict",
            "The sources have little in common, so a model that is safe for all of them explains almost nothing. "
            "Drop a source that cannot resemble the target, or narrow the prior.",
        )
    by_note: dict[tuple[str, str], list[str]] = {}
    for model, overlap in zip(models, overlaps, strict=True):
        if overlap.note:
            by_note.setdefault((overlap.verdict, overlap.note), []).append(model.site)
    for (verdict, note), sites in by_note.items():
        yield Note("overlap", f"Overlap with {listing(sites)} is {verdict}: {note}.")
    for position, feature in enumerate(models[0].folds.design.features):
        unused = [model.site for model in models if model.folds.design.constant[position]]
        if unused:
            yield Note("feature", f"Feature {feature!r} is constant or empty, or nearly so, at {listing(unused)}.")
        if (missing := summary.missing[position]) > 0.5:
            yield Note("feature", f"Feature {feature!r} is missing in {missing:.0%} of the target's rows.")
    for model in models:
        site = model.site
        if not model.outcome_variance:
            yield Note(
                "labels", f"The outcome is constant at {site}, so in the worst case nothing can be explained.", site
            )
        if model.clipped_labels:
            yield Note(
                "labels", f"{model.clipped_labels} extreme labels at {site} were pulled in before the fit.", site
            )
