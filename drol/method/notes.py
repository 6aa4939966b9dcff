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

_LEVEL_SPREAD = 2.0  # range of the sources' levels, in standard deviations of what the models explain
_LITTLE_LEFT = 0.1


Kind = Literal["level", "conflict", "overlap", "feature", "labels", "no_correction", "left_out", "rows", "other"]


@dataclass(frozen=True)
class Note:
    """Code goes by the kind and the site. The text is for people alone."""

    kind: Kind
    text: str
    site: str = ""  # where it concerns exactly one


def notes_on(
    models: Sequence["SourceModel"], summary: "TargetSummary", overlaps: Sequence[Overlap], worst_case: float
) -> Iterator[Note]:
    explained = float(np.median(np.diag(summary.plugin)))
    if summary.centred and summary.labels is None and np.ptp(summary.means) > _LEVEL_SPREAD * np.sqrt(explained):
        yield Note(
            "level",
            f"The sources' levels run from {summary.means.min():.4g} to {summary.means.max():.4g}, far more than the "
            f"features explain (SD {np.sqrt(explained):.3g}). The target's level cannot be known without a few labels.",
        )
    if len(models) > 1 and worst_case < _LITTLE_LEFT * explained:
        yield Note(
            "conflict",
            "The sources have little in common, so the model that is safe for all of them explains almost nothing. "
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
