"""Scores DRoL, at every radius, and its rivals on one period's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from drol.checks.baselines import Baselines, Predictor, constant, default_lightgbm, same_time_mean
from drol.checks.evaluation import Evaluation, Score, score, score_model
from drol.maths import Array
from drol.maths.priors import WHOLE_SIMPLEX
from drol.maths.problem import RADII
from drol.method.networking import Neighbours
from drol.method.pooling import fit_shared
from drol.method.readings import Series
from drol.method.records import Mixture, SourceModel
from drol.method.robust import RobustModel
from drol.method.settings import Ball, Settings
from drol.method.shared import SharedModel
from drol.method.weighing import Sources
from drol.rows.schema import Schema
from drol.rows.table import Table

_POOLED = ("pooled", "lightgbm", "lightgbm on all history")


@dataclass(frozen=True, eq=False)
class Site:
    name: str
    covariates: Table
    labels: Table  # to score on
    fit_labels: Table | None = None  # every method gets them
    model: RobustModel | None = None  # None: DRoL is fitted here
    served: RobustModel | None = None


@dataclass(frozen=True)
class Scored:
    by_method: dict[str, Score]
    by_radius: dict[str, Score]


class Comparison:
    """`sources` holds the period's rows by site, and `history` their rows of earlier periods."""

    def __init__(
        self,
        sources: Mapping[str, Table],
        history: Mapping[str, Sequence[Table]],
        models: Sequence[SourceModel],
        schema: Schema,
        settings: Settings,
        shared: SharedModel | None = None,
    ) -> None:
        rows, earlier = [sources[m.site] for m in models], [part for m in models for part in history.get(m.site, ())]
        self._schema, self._settings = schema, settings
        self._baselines = Baselines(rows, models, schema, settings)
        self._sources = Sources.of(
            models, rows, schema, settings, shared or fit_shared(models, sources, schema, settings)
        )
        self._plain = {"constant": constant(rows, schema), "lightgbm": default_lightgbm(rows, schema)}
        self._earlier, self._readings = earlier, {model.site: sources[model.site] for model in models}
        self._series: dict[tuple[object, ...], Mapping[str, Series]] = {}
        self._neighbours = Neighbours(models, sources, schema, settings, self._sources.shared)
        if self._neighbours.step:
            self._plain["same_time_mean"] = same_time_mean(rows, schema, self._neighbours.step)
        if earlier:
            self._plain["lightgbm on all history"] = default_lightgbm([*earlier, *rows], schema)

    def run(self, site: Site) -> Scored:
        schema, settings = self._schema, self._settings
        evidence = self._sources.evidence(site.covariates, settings, site.fit_labels)
        model, plain = site.model or evidence.combine(schema, settings, self._neighbours.network), dict(self._plain)
        scores, of_model = {}, partial(self._of_model, site.labels, {})
        for method, own in {"drol": model, **({"served": site.served} if site.served else {})}.items():
            scores[method] = of_model(own)
            if self._neighbours.step:
                scores[f"{method}_readings"] = of_model(self._with_readings(own))
        if site.served and self._earlier:
            plain["pooled_before"] = self._pooled_before
        for method, predict in self._baselines.for_target(site.covariates).items():
            scores[method] = score_rival(model.mixture, site, predict, on_model_scale=True)
        for method, predict in plain.items():
            scores[method] = score_rival(model.mixture, site, predict, on_model_scale=False)
        by_radius = {
            "simplex" if radius == WHOLE_SIMPLEX else f"{radius:g}": of_model(
                evidence.combine(schema, replace(settings, loss="reward", prior=Ball("uniform", radius)))
            )
            for radius in RADII
        }
        return Scored(scores, by_radius)

    def _with_readings(self, model: RobustModel) -> RobustModel:
        """Targets whose models share their sources share the work."""
        identity, adopt = (bool(model.mixture.link), *model.mixture.models.values()), model.mixture.schema.adopt
        if identity not in self._series:
            rows = {site: adopt(own, self._schema) for site, own in self._readings.items()}
            self._series[identity] = model.with_readings(rows).readings
        return replace(model, readings=self._series[identity])

    @cached_property
    def _pooled_before(self) -> Predictor:
        return default_lightgbm(self._earlier, self._schema)

    def _of_model(self, labels: Table, memo: dict[object, Array], model: RobustModel) -> Score:
        own = model.mixture.schema.adopt(labels, self._schema)  # an earlier fit may use fewer features
        return score_model(replace(model, memo=memo), own)


def as_evaluation(
    period: str, mixtures: Sequence[str], results: Mapping[str, Scored], *, left_out: bool, uses_labels: bool
) -> Evaluation:
    """`pooled` is whichever pooled model did best on these very labels, which gives it the benefit of hindsight."""
    tried = [name for name in _POOLED if all(name in found.by_method for found in results.values())]
    best = min(tried, key=lambda name: sum(found.by_method[name].rmse for found in results.values()))
    scores = {
        site: {**{m: s for m, s in found.by_method.items() if m not in _POOLED}, "pooled": found.by_method[best]}
        for site, found in results.items()
    }
    rewards, errors = (
        {site: {radius: getattr(s, name) for radius, s in found.by_radius.items()} for site, found in results.items()}
        for name in ("reward", "rmse")
    )
    return Evaluation(period, tuple(mixtures), left_out, scores, rewards, errors, uses_labels)


def score_rival(mixture: Mixture, site: Site, predict: Predictor, *, on_model_scale: bool) -> Score:
    """A rival's level is set by the same labels that DRoL was given."""
    schema = mixture.schema

    def in_own_units(values: Array) -> Array:
        return mixture.to_own_units(values) if on_model_scale else values

    values = predict(site.labels)
    own, scaled = in_own_units(values), values if on_model_scale else schema.from_own_units(values)
    if known := site.fit_labels:
        observed, expected = schema.to_own_units(known.outcome).mean(), in_own_units(predict(known)).mean()
        gap = np.diff(schema.from_own_units(np.array([expected, observed]))).item()
        own, scaled = schema.to_own_units(schema.from_own_units(own) + gap), scaled + gap
    if mixture.is_probability:
        own, scaled = own.clip(0, 1), scaled.clip(0, 1)
    return score(mixture, site.labels, scaled, own)
