"""Plain warnings about a fitted mixture."""

from collections.abc import Iterator, Sequence

import numpy as np

from drol.errors import listing
from drol.method.overlap import Overlap
from drol.method.records import SourceModel, TargetSummary

ASSUMPTION = "Estimated rewards hold only if the target is a mixture of the sources."

_LEVEL_SPREAD = 2.0  # range of the sources' levels, in standard deviations of what the models explain
_LITTLE_LEFT = 0.1


def notes_on(
    models: Sequence[SourceModel], summary: TargetSummary, overlaps: Sequence[Overlap], worst_case: float
) -> Iterator[str]:
    explained = float(np.median(np.diag(summary.plugin)))
    if summary.centred and summary.labels is None and np.ptp(summary.means) > _LEVEL_SPREAD * np.sqrt(explained):
        yield (
            f"The sources' levels run from {summary.means.min():.4g} to {summary.means.max():.4g}, far more than the "
            f"features explain (SD {np.sqrt(explained):.3g}). The target's level cannot be known without a few labels."
        )
    if len(models) > 1 and worst_case < _LITTLE_LEFT * explained:
        yield (
            "The sources have little in common, so the model that is safe for all of them explains almost nothing. "
            "Drop a source that cannot resemble the target, or narrow the prior."
        )
    by_note: dict[tuple[str, str], list[str]] = {}
    for model, overlap in zip(models, overlaps, strict=True):
        if overlap.note:
            by_note.setdefault((overlap.verdict, overlap.note), []).append(model.site)
    for (verdict, note), sites in by_note.items():
        yield f"Overlap with {listing(sites)} is {verdict}: {note}."
    for position, feature in enumerate(models[0].folds.design.features):
        unused = [model.site for model in models if model.folds.design.constant[position]]
        if unused:
            yield f"Feature {feature!r} is constant or empty, or nearly so, at {listing(unused)}."
        if summary.missing[position] > 0.5:
            yield f"Feature {feature!r} is missing in {summary.missing[position]:.0%} of the target's rows."
    for model in models:
        if not model.outcome_variance:
            yield f"The outcome is constant at {model.site}, so in the worst case nothing can be explained."
        if model.clipped_labels:
            yield f"{model.clipped_labels} extreme labels at {model.site} were pulled in before the fit."
