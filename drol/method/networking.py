"""Leaves out each source in turn, to learn what the others' readings at the same time would have told of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from drol.maths import Array, spread
from drol.maths.folds import usual_step
from drol.maths.readings import Agreement, Heard, learn_trust
from drol.method import stages
from drol.method.crossing import Crossing
from drol.method.design import Design, robust_range
from drol.method.readings import Network, Series, listen
from drol.method.records import SourceModel
from drol.method.screening import broken_sources
from drol.method.settings import Settings
from drol.method.shared import SharedModel
from drol.rows.schema import Schema
from drol.rows.table import Table, stack

_ROWS = 12_000  # of all the sources together
_WINDOW_STEPS = 8
_FEWEST_WINDOWS = 40
_FEWEST_HEARD = 20  # rows of a source at whose time another has a reading
_GOLDEN = (5**0.5 - 1) / 2
_LEAST_DISTANCE = 0.01


class Neighbours:
    """The sound sources' rows in the same windows of time. The `network` is worked out on first use."""

    def __init__(
        self,
        models: Sequence[SourceModel],
        sources: Mapping[str, Table],
        schema: Schema,
        settings: Settings,
        shared: SharedModel | None,
    ) -> None:
        self._schema, self._shared = schema, stages.in_use(shared, settings)
        self._settings, broken = settings, broken_sources(models)
        sound = [model for model in stages.in_order(models) if model.site not in broken and model.outcome_variance]
        times = {model: time for model in sound if (time := sources[model.site].time) is not None}
        self.step = int(np.median(list(map(usual_step, times.values())))) if times else 0
        self._rows: dict[SourceModel, Table] = {}
        if self.step:
            self.span = min(map(np.min, times.values())), max(map(np.max, times.values()))
            windows = {model: time // (_WINDOW_STEPS * self.step) for model, time in times.items()}
            count = np.median([len(np.unique(own)) for own in windows.values()])
            share = max(_ROWS / sum(map(len, times.values())), _FEWEST_WINDOWS / count)
            for model, own in windows.items():
                if len(rows := sources[model.site].take(own * _GOLDEN % 1 < share).sample(_ROWS)):
                    self._rows[model] = replace(rows, outcome=rows.offset + model.folds.response(rows))

    @cached_property
    def network(self) -> Network | None:
        """None where readings would not help."""
        if len(self._rows) < 2:
            return None
        everyone, k = stack(list(self._rows.values())), self._settings.min_leaf_rows
        design = replace(Design.fit(everyone, k), thin=np.empty(0))
        series = {model.site: Series.of(rows, model.folds, design) for model, rows in self._rows.items()}
        by_site = {model.site: rows for model, rows in self._rows.items()}
        crossing = Crossing(list(self._rows), by_site.__getitem__, self._settings)
        trials = [self._leave_out(model, series, design, crossing) for model in self._rows]
        if len(trials := [trial for trial in trials if len(trial[0]) >= max(_FEWEST_HEARD, 2 * k)]) < 2:
            return None
        misses, surprises, heard = zip(*trials, strict=True)
        usual = float(np.nanmedian(np.concatenate([each.distance.ravel() for each in heard]))) + _LEAST_DISTANCE
        is_probability = all(model.folds.is_probability for model in self._rows)
        agreement = None if is_probability else Agreement.among(surprises, heard)
        heard = tuple(each.judged(usual, agreement) for each in heard)
        if not (trust := learn_trust(misses, heard)):
            return None
        left = [miss - trust.apply(each)[0] for miss, each in zip(misses, heard, strict=True)]
        return Network(
            sites=tuple(series),
            step=self.step,
            design=design,
            usual_distance=usual,
            outcome_range=robust_range(self._schema.to_own_units(everyone.outcome), k, tail=0),
            agreement=agreement,
            trust=trust,
            miss_quantiles=np.array([spread.error_quantiles(each - each.mean(), k) for each in left]),
            remaining=float(min(1, sum(map(np.var, left)) / sum(map(np.var, misses)))),
        )

    def _leave_out(
        self, model: SourceModel, series: Mapping[str, Series], design: Design, crossing: Crossing
    ) -> tuple[Array, Array, Heard]:
        """At its rows that have a reading: the other sources' misses, its own surprises, and the readings."""
        rows, others = self._rows[model], {site: each for site, each in series.items() if site != model.site}
        held = stages.hold_out(
            model.site, rows, list(self._rows), self._schema, crossing.at(model.site, rows), self._shared
        )
        labels, misses = rows.outcome - rows.offset, held.left_out_misses
        levels = {site: float(np.mean(each.surprise + each.predicted)) for site, each in others.items()}
        own = labels - misses - np.mean(labels - misses)
        heard = listen(others, levels, self.step, np.asarray(rows.time), own, design.standardised(rows))
        some, surprises = heard.counts > 0, labels - held.predictions[:, list(held.models).index(model.site)]
        return misses[some], surprises[some], heard.take(some)
