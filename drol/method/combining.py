"""The last stage: from a target's summary and the sources' corrections to its weights, its level and its error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from drol.errors import DataError, RecordError
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.maths import Array, spread
from drol.maths.priors import WHOLE_SIMPLEX, Region
from drol.maths.problem import Problem
from drol.maths.retransform import MeanCurve
from drol.maths.reward import reward_by_source
from drol.method import stages
from drol.method.levelling import guess_level
from drol.method.notes import Note, notes_on
from drol.method.overlap import judge_target
from drol.method.readings import Link, Network
from drol.method.records import Correction, Mixture, SourceModel, TargetSummary
from drol.method.robust import RobustModel
from drol.method.screening import broken_notes
from drol.method.settings import Settings
from drol.method.shared import SharedModel
from drol.names import key
from drol.rows.schema import Schema

_WIDER = {"ok": 1.0, "weak": 1.05, "poor": 1.2}  # intervals, by overlap


def combine(
    models: Sequence[SourceModel],
    summary: TargetSummary,
    corrections: Sequence[Correction],
    schema: Schema,
    settings: Settings,
    shared: SharedModel | None = None,
    network: Network | None = None,
    *,
    ranges: bool = True,
) -> RobustModel:
    """Solve for the weights. A source without a correction keeps its plug-in column, and a note says so.

    The weights' `ranges` take many more solves, so callers that will not read them can leave them out.
    """
    models = stages.in_order(models)
    if stages.fingerprints(models) != summary.models or (shared is None) != (summary.placement is None):
        raise stages.other_models(summary)
    for correction in corrections:
        if correction.summary != summary.fingerprint:
            raise RecordError(f"The correction from {correction.source!r} answers another summary of {summary.site!r}.")
    given = {correction.source: correction for correction in corrections}
    columns = [given.get(model.site) or stages.no_correction(model, summary) for model in models]
    broken = broken_notes(models, settings)
    kept = ~np.isin(list(summary.models), [note.site for note in broken])
    sound = _Sound.of(models, summary, columns, kept, settings, shared)

    region = sound.prior_region()
    weights = sound.problem.solve(region)
    blend = sound.blend(weights, region)
    rewards = sound.rewards(blend)
    overlaps = tuple(column.overlap for column in sound.columns)

    def with_broken(values: Array, fill: float = 0.0) -> Array:
        every = np.full(len(models), fill)
        every[kept] = values
        return every

    by_source = {
        "reward_if_like": with_broken(rewards, np.nan),
        "rows": np.array([model.rows for model in models]),
        "held_out_r2": np.array([model.held_out_r2 for model in models]),
        "held_out_rmse": np.sqrt([model.residual_variance for model in models]),
        "level": summary.means[: len(models)],
    }
    if ranges:
        low, high = sound.problem.weight_range(region, weights, summary.rows, settings.random_state)
        by_source = {"weight_low": with_broken(low), "weight_high": with_broken(high), **by_source}
    whole = _problem(models, summary, columns, settings)
    gamma = whole.gamma
    gamma[np.ix_(kept, kept)] = sound.problem.gamma
    equal = sound.problem.rewards(Region.uniform(len(weights)).center)
    mixture = Mixture(
        target=summary.site,
        fingerprint=fingerprint(METHOD_VERSION, summary.fingerprint, summary.models, sorted(given), schema, settings),
        schema=schema,
        models=summary.models,
        weights=with_broken(weights),
        intercept=blend.intercept,
        detail=blend.detail,
        level=blend.intercept + float(blend.parts @ sound.summary.means),
        centred=summary.centred,
        anchor=0.0 if summary.centred else float(summary.centres[0]),
        is_probability=sound.is_probability,
        gamma=gamma,
        gamma_plugin=whole.plugin,
        prior_center=with_broken(region.center),
        radius=region.radius,
        worst_case_reward=region.lowest(rewards),
        equal_weights_worst_case=region.lowest(equal),
        by_source=by_source,
        overlaps=tuple(column.overlap for column in columns),
        verdict=judge_target(overlaps, weights),
        notes=(*broken, *sound.notes(region.lowest(sound.problem.rewards(weights)), blend, given)),
        rows=summary.rows,
        labels_used=summary.labels.rows if summary.labels else 0,
        shared=shared.fingerprint if shared and blend.pooling else "",
        pooling=blend.pooling,
        placement=summary.placement,
        scale=blend.scale,
    )
    if schema.transform != "none":
        mixture = replace(mixture, mean_curve=sound.mean_curve(blend, mixture.level))
    misses = [column.miss_quantiles for column in sound.columns if column.miss_quantiles is not None]
    mixture = replace(
        mixture,
        expected_rmse=sound.expected_rmse(blend, mixture),
        miss_quantiles=sound.misses(np.array(misses), blend, mixture) if misses else None,
        link=sound.link(network, blend, mixture) if network else None,
    )
    return RobustModel(mixture, tuple(sound.models), shared if blend.pooling else None)


@dataclass(frozen=True)
class _Blend:
    """What is served: intercept + partsᵀ(f, g), and detail."""

    parts: Array
    pooling: float
    scale: float
    detail: float
    intercept: float
    level_variance: float


@dataclass(frozen=True, eq=False)
class _Sound:
    """All that is known of one target, without the broken sources."""

    models: list[SourceModel]
    summary: TargetSummary
    columns: list[Correction]
    problem: Problem
    settings: Settings
    shared: SharedModel | None

    @classmethod
    def of(
        cls,
        models: Sequence[SourceModel],
        summary: TargetSummary,
        columns: Sequence[Correction],
        kept: Array,
        settings: Settings,
        shared: SharedModel | None,
    ) -> "_Sound":
        models, columns = list(compress(models, kept)), list(compress(columns, kept))
        summary, columns = stages.only_sources(summary, columns, [m.site for m in models], keep_shared=bool(shared))
        return cls(models, summary, columns, _problem(models, summary, columns, settings), settings, shared)

    @property
    def is_probability(self) -> bool:
        return all(model.folds.is_probability for model in self.models)

    def prior_region(self) -> Region:
        size, labels, prior = len(self.models), self.summary.labels, self.settings.prior
        simplex = Region.uniform(size)
        if prior is None or (self.settings.fits_labels and labels is None):
            return simplex
        center = simplex.center
        if self.settings.fits_labels and labels:
            center = labels.only(list(range(size))).best_mixture(free_level=self.settings.anchor == "mean")
        elif isinstance(prior.center, Mapping):
            # A named source may be absent from one period; the others then share its weight.
            named = {key(site): weight for site, weight in prior.center.items()}
            present = np.array([named.get(key(model.site), 0.0) for model in self.models])
            if not present.any():
                raise DataError(
                    "No source that the prior's center gives weight has a model. Add its rows or change the prior."
                )
            center = present / present.sum()
        radius = self.problem.choose_radius(center) if prior.radius == "auto" else float(prior.radius)
        return Region(center, min(radius, WHOLE_SIMPLEX))

    def blend(self, weights: Array, region: Region) -> _Blend:
        """Left-out sources have set the pooling and the level. A target's labels have the last word on both."""
        summary, settings, size = self.summary, self.settings, len(weights)
        mixtures, amounts = weights[None], np.ones(1)
        if self.shared:
            mixtures = np.block([[weights, 0], [0 * weights, 1]])
            amounts = np.array([1 - self.shared.share, self.shared.share])
        level = guess_level(self.models, summary, self.columns, region.center if settings.named_sources else None)
        labels = summary.labels if settings.anchor == "mean" else None
        if labels:
            if self.is_probability:  # as on a logistic curve, risks spread less where the rate is nearer 0 or 1
                rate, expected = labels.means[-1], np.clip(level.value, 0.01, 0.99)
                amounts = amounts * np.clip(rate * (1 - rate) / (expected * (1 - expected)), 0.05, 1)
            amounts = labels.multipliers(mixtures, amounts)
        parts, scale, detail = amounts @ mixtures, float(amounts.sum()), 0.0
        if summary.labels and settings.fits_labels:
            detail = summary.labels.detail(parts, mixtures[0])
        if labels:
            intercept = labels.intercept(parts, detail * mixtures[0])
        elif settings.anchor == "mean":
            intercept = level.value - float(parts @ summary.means)
        else:  # the sources' models keep their own level, as in the paper
            intercept = float(parts[size:] @ (level.value - summary.means[size:]))
        pooling = float(amounts[1:].sum() / (scale or 1))
        return _Blend(parts, pooling, scale, detail, intercept, 0.0 if labels else level.variance)

    def rewards(self, blend: _Blend) -> Array:
        """Of what is served, if the target behaves like each source."""
        summary, size = self.summary, len(self.models)
        problem, of_shared = self.problem, summary.plugin[size:, :size]
        if self.settings.correction != "none":  # g's correction has the same noise as the others', which is taken out
            noise = np.mean(problem.correction - (problem.plugin - problem.cross), axis=0)
            of_shared = of_shared - np.column_stack([column.column for column in self.columns])[size:] + noise
        rewards = reward_by_source(blend.parts, summary.plugin, np.vstack([problem.cross, of_shared]))
        if summary.centred:
            return rewards
        means = summary.means - summary.centres
        constant = blend.intercept + blend.parts @ summary.centres - summary.centres[0]
        return rewards + constant * (2 * means[:size] - 2 * blend.parts @ means - constant)

    def mean_curve(self, blend: _Blend, level: float) -> MeanCurve:
        """The sources' curve, lifted by the variance that the blend leaves out and their own models explain."""
        curves, summary = [model.mean_curve for model in self.models], self.summary
        means = summary.means - summary.centres
        covariance = summary.plugin - np.outer(means, means)
        unexplained = np.diag(covariance)[: len(curves)].mean() - blend.parts @ covariance @ blend.parts
        slope = float(np.mean([curve.slope for curve in curves]))
        lift = np.mean([curve.lift for curve in curves]) + slope**2 * unexplained / 2
        offset = np.mean([model.mean_curve.centre - model.outcome_mean for model in self.models])
        return MeanCurve(level + float(offset), float(lift), slope)

    def expected_rmse(self, blend: _Blend, mixture: Mixture) -> float | None:
        """The error at a source that was left out, and that of a level guessed from the others."""
        errors, of_level = np.array([column.left_out_error for column in self.columns]), blend.level_variance
        if np.isnan(errors).all():
            return None
        if mixture.schema.transform != "none":  # errors grow with the level
            errors = errors * np.exp([2 * (mixture.level - model.outcome_mean) for model in self.models])
            of_level *= np.exp(2 * (mixture.mean_curve.centre + mixture.mean_curve.lift))
        within = np.nanmean(np.sqrt(errors)) ** 2
        return float(np.sqrt(within + (within / mixture.labels_used if mixture.labels_used else of_level)))

    def misses(self, by_source: Array, blend: _Blend, mixture: Mixture, remaining: float = 1.0) -> Array:
        """The quantiles behind the prediction intervals."""
        by_source, labels = by_source * _WIDER[mixture.verdict], self.summary.labels
        if labels and self.settings.anchor == "mean":
            return spread.at_a_new_site(by_source, 0.0, labels.rows, remaining * labels.unexplained(blend.parts))
        return spread.at_a_new_site(by_source, blend.level_variance)

    def link(self, network: Network, blend: _Blend, mixture: Mixture) -> Link:
        """A source's level is its mean outcome, moved to the weeks that the target's rows cover."""
        levels = {
            model.site: model.outcome_mean + (0.0 if column.means is None else float(np.diff(column.means[:, own])[0]))
            for own, (model, column) in enumerate(zip(self.models, self.columns, strict=True))
        }
        return Link(network, levels, self.misses(network.miss_quantiles, blend, mixture, network.remaining))

    def notes(self, worst_case: float, blend: _Blend, given: Mapping[str, Correction]) -> list[Note]:
        summary, _ = stages.only_sources(self.summary, [], list(self.summary.models))
        overlaps = [column.overlap for column in self.columns]
        level_error = np.sqrt(blend.level_variance) if self.settings.anchor == "mean" else 0.0
        notes = list(notes_on(self.models, summary, overlaps, worst_case, level_error))
        notes += [
            Note("no_correction", f"{site} sent no correction, so its column is the plug-in's.", site)
            for site in summary.models
            if site not in given
        ]
        if self.settings.fits_labels and summary.labels is None:
            text = "The prior is centred on labels but this target has none, so the whole simplex was used."
            notes.append(Note("labels", text, summary.site))
        return notes


def _problem(
    models: Sequence[SourceModel], summary: TargetSummary, columns: Sequence[Correction], settings: Settings
) -> Problem:
    """The paper's problem. The shared model is no part of it, so the weights mean the same with or without one."""
    size = len(models)
    return Problem(
        plugin=summary.plugin[:size, :size],
        correction=np.column_stack([column.column[:size] for column in columns]),
        noise=np.stack([column.noise[:, :size] for column in columns], axis=2),
        residual_variance=np.array([model.residual_variance for model in models]),
        rule=settings.correction,
        loss=settings.loss,
    )
