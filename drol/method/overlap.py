"""Whether a source's rows cover a target's, and which feature is to blame when they do not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drol.errors import listing
from drol.maths import Array
from drol.maths.density_ratio import Ratio
from drol.method.design import Design

# (share of target rows outside the source's support, effective share of the source's rows)
_POOR = (1 / 3, 0.01)
_WEAK = (0.10, 0.04)
_POOR_SHIFT = 3.0  # standard deviations


@dataclass(frozen=True)
class Overlap:
    verdict: str
    note: str
    effective_rows: float = float("nan")
    capped_share: float = float("nan")


def judge_source(
    design: Design, outside: Array, unpaired: Array, moments: Array, ratio: Ratio | None = None
) -> Overlap:
    """The verdict on one source, from the target's summary and, if there is one, the density ratio."""
    figures = (ratio.effective_share * len(ratio.values), ratio.capped_share) if ratio else ()
    varying = np.where(design.constant, 0, outside)
    feature, shift = most_shifted(design, moments)
    for verdict, (most_outside, least_effective) in (("poor", _POOR), ("weak", _WEAK)):
        if varying.max() > most_outside:
            name = design.features[varying.argmax()]
            return Overlap(verdict, f"{varying.max():.0%} of target rows have {name!r} beyond its range", *figures)
        if unpaired.max() > most_outside:
            pair = " and ".join(repr(design.features[position]) for position in np.sort(np.argsort(-unpaired)[:2]))
            return Overlap(verdict, f"{unpaired.max():.0%} of target rows combine {pair} as it never does", *figures)
        if shift > _POOR_SHIFT or (ratio and ratio.effective_share < least_effective):
            return Overlap(
                verdict, f"few rows resemble the target's; {feature!r} differs most, by {shift:.1f} SD", *figures
            )
    fixed = [repr(design.features[position]) for position in np.flatnonzero(design.constant & (outside > 0.5))]
    if fixed:
        return Overlap("weak", f"{listing(fixed)} is constant there but differs at the target", *figures)
    return Overlap("ok", "", *figures)


def out_of_reach(design: Design, moments: Array) -> Overlap:
    feature, shift = most_shifted(design, moments)
    return Overlap("poor", f"the target's moments are out of its reach; {feature!r} is {shift:.1f} SD apart")


def most_shifted(design: Design, moments: Array) -> tuple[str, float]:
    """The feature whose target mean lies farthest from the source's, and by how many standard deviations."""
    if not len(moments):
        return design.features[0], 0.0
    column = int(np.abs(moments).argmax())
    return design.features[design.column_features[column]], float(abs(moments[column]))


def judge_target(overlaps: Sequence[Overlap], weights: Array) -> str:
    """Poor when half the weight, or half the sources, rest on poor overlap."""
    poor = np.array([overlap.verdict == "poor" for overlap in overlaps])
    if max(weights @ poor, poor.mean()) >= 0.5:
        return "poor"
    return "ok" if all(overlap.verdict == "ok" for overlap in overlaps) else "weak"
