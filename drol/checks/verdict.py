"""What the scores say, in the outcome's units and plain words, and what to do about it."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from drol.checks.evaluation import Evaluation, comparable, score_frame
from drol.method.records import COVERAGE

_TIE = 0.02  # of the rival's RMSE
_CLEARLY = 2.0  # standard errors
_MOSTLY_LEVEL = 1 / 3  # of the squared error

Outcome = Literal["better", "worse", "tie"]


def verdict(evaluations: Sequence[Evaluation]) -> str:
    """It rests on what was served where that was scored, and otherwise on each period's own model."""
    evaluations = comparable(evaluations)
    rows = score_frame(evaluations)
    errors = rows.pivot_table("rmse", ["period", "target"], "method")
    outcome, words = _compare(errors, "drol", "pooled")
    sentences, judged = [f"{_basis(evaluations)}, with each period's own model, DRoL's RMSE {words}"], "drol"
    if "pooled_before" in errors:
        served, judged = errors.dropna(subset=["served", "pooled_before"]), "served"
        outcome, words = _compare(served, "served", "pooled_before")
        periods = _count(served.index.unique("period").size, "period")
        sentences.append(f"In {periods} that began with a champion, the RMSE of what was served {words}")
    if "constant" in errors and (lost := _sites_lost(errors, judged)):
        sentences.append(f"A constant did better at {_count(lost, 'site')}.")
    if len(covered := rows.coverage[rows.method == judged].dropna()):
        by_site = covered.groupby(rows.target).mean()
        sentences.append(
            f"Its {COVERAGE:.0%} intervals held {covered.mean():.0%} of the labels, "
            f"and {by_site.min():.0%} at the worst site."
        )
    return " ".join(
        [*sentences, *_advice(evaluations, rows[rows.method == judged], outcome), *_on_readings(errors, judged)]
    )


def _basis(evaluations: Sequence[Evaluation]) -> str:
    periods, scored = _count(len(evaluations), "period"), {site for each in evaluations for site in each.scores}
    if evaluations[0].left_out_sources:
        return f"No target has labels to score on. Leaving out one source at a time, in {periods}"
    targets = max(len(scored), *(len(each.mixtures) for each in evaluations))
    return f"On the labels of {len(scored)} of {_count(targets, 'target')}, in {periods}"


def _compare(errors: pd.DataFrame, ours: str, rival: str) -> tuple[Outcome, str]:
    """A gap is clear if it holds from period to period, or from site to site."""
    means, leads = (
        errors.groupby("period").mean().mean(),
        (errors[rival] - errors[ours]) / (errors[rival] + errors[ours]),
    )
    by_unit = [lead for unit in ("period", "target") if len(lead := leads.groupby(unit).mean()) >= 3]
    gain = 1 - means[ours] / means[rival] if means[rival] else 0.0
    words = f"is {figure(means[ours])}, against {figure(means[rival])} for one pooled model"
    words += f" and {figure(means['constant'])} for a constant" if "constant" in means else ""
    if abs(gain) < _TIE:
        return "tie", f"{words}: a tie with pooling."
    size = f"{abs(gain):.0%} {'lower' if gain > 0 else 'higher'} than pooling"
    if by_unit and not any(lead.mean() * np.sign(gain) > _CLEARLY * lead.sem() for lead in by_unit):
        return "tie", f"{words}: {size}, but within the noise, so a tie."
    return "better" if gain > 0 else "worse", f"{words}: {size}."


def _sites_lost(errors: pd.DataFrame, method: str) -> int:
    by_site = errors[[method, "constant"]].dropna().groupby("target").mean()
    return int((by_site["constant"] < (1 - _TIE) * by_site[method]).sum())


def _advice(evaluations: Sequence[Evaluation], rows: pd.DataFrame, outcome: Outcome) -> Iterator[str]:
    yield {
        "better": "Keep serving DRoL.",
        "tie": "Either will do; DRoL's gain here is its guard against a source that conflicts or breaks.",
        "worse": "As it stands, a pooled model would serve these sites better.",
    }[outcome]
    of_level, uses_labels = (rows.bias**2).sum() / ((rows.rmse**2).sum() or 1), evaluations[0].uses_labels
    if of_level > _MOSTLY_LEVEL and not uses_labels:
        yield (
            f"{of_level:.0%} of its squared error is in the sites' levels, which a few labels from each target "
            "would set: use `model.use_target_labels: true`."
        )
    by_radius = pd.DataFrame([pd.DataFrame(each.rmse_by_radius).mean(axis=1) for each in evaluations]).mean()
    now = pd.Series([pd.Series([s["drol"].rmse for s in each.scores.values()]).mean() for each in evaluations]).mean()
    if len(by_radius) and by_radius.min() < (1 - _TIE) * now:
        radius = by_radius.idxmin()
        change = "Removing `model.prior`" if radius == "simplex" else f"`model.prior: {{radius: {radius}}}`"
        labels = ", with `model.use_target_labels: true`," if uses_labels else ""
        yield f"{change}{labels} would lower DRoL's RMSE to {figure(by_radius.min())}."


def _on_readings(errors: pd.DataFrame, judged: str) -> Iterator[str]:
    if (live := f"{judged}_readings") not in errors:
        return
    means = errors[[judged, live, "same_time_mean"]].dropna().groupby("period").mean().mean()
    plain = f"their plain mean gives {figure(means['same_time_mean'])}"
    if means[live] < (1 - _TIE) * means[judged]:
        yield (
            f"Sending readings would pay: with the sources' labels of the same times, the RMSE is "
            f"{figure(means[live])}, {1 - means[live] / means[judged]:.0%} lower, and {plain}. "
            "Put their rows in the input of `drol predict`."
        )
    else:
        yield f"The sources' readings at the same times would not pay: the RMSE is {figure(means[live])}, and {plain}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def figure(value: float | None) -> str:
    if value is None or pd.isna(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
