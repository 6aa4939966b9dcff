"""What the regressor and the classifier share."""

import copy
import warnings
from abc import ABC, abstractmethod
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from drol import limits
from drol.errors import DataError, DrolWarning, listing
from drol.maths import Array
from drol.method import stages
from drol.method.crossing import Crossing
from drol.method.importance import importances
from drol.method.networking import Neighbours
from drol.method.pooling import fit_shared
from drol.method.records import SourceModel
from drol.method.robust import Predicted, RobustModel
from drol.method.settings import Ball, Settings
from drol.method.weighing import Sources
from drol.names import key, shown
from drol.parallel import cores, serial_blas, thread_pool, threads_each
from drol.rows import arguments
from drol.rows.schema import Schema, find_categorical, refuse_identifiers
from drol.rows.sites import rows_by_site
from drol.rows.table import Table, stack

_IMPORTANCE_PREDICTIONS = 20_000


class DRoL(BaseEstimator, ABC):
    """Mixes one model per labelled source so that the worst case at an unlabelled target is as good as it can be.

    Parameters
    ----------
    learner : None for a ridge trend plus LightGBM, or any scikit-learn regressor, classifier or Pipeline.
    density_ratio : "logistic", "lightgbm", "moments", "none", or any scikit-learn classifier.
    correction : "auto" (noise-aware), "full" (Γ = M − D − Dᵀ) or "none" (Γ = M).
    loss : "reward", "squared_error" or "regret".
    prior : None for every mixture of the sources, or a `Ball`.
    anchor : what the reward is measured against: "mean", "zero", a number or a fitted model.
    n_folds : cross-fitting folds.
    block_hours : length of the time blocks dealt to folds; by default a day of hourly data, a week of daily data.
    min_leaf_rows : the fewest rows that a leaf or any stored summary describes.
    same_days : whether the rows to predict may come from the days that the sources cover.
    pooling : "auto" lets the sources share a model as far as left-out sources show that they can; "none" does not.
    calendar : whether to learn from the time of year, the weekday and the hour. Every call then needs its rows' times.

    Attributes
    ----------
    weights_ : Series by source.
    pooling_ : from 0 to 1, how much of the prediction the sources share.
    expected_rmse_ : the error that left-out sources lead one to expect at the target, level included.
    feature_importances_ : (p,) how much predictions at the target rest on each feature. They sum to 1.
    gamma_, gamma_plugin_ : DataFrames by source.
    worst_case_reward_ : estimated without target labels; it holds only if the target is a mixture of the sources.
    diagnostics_ : DataFrame by source: held-out fit, overlap, weight range, reward if the target is like it.
    level_, radius_, overlap_, notes_ : the target's level, the prior's radius, the overlap verdict, the warnings.
    """

    weights_: pd.Series
    _diagnostics: pd.DataFrame | None
    _readings: dict[str, Table] | None
    _readings_zone: str | None
    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["site", "time", "group", "X_target", "y_target", "time_target"], True
    )

    def __init__(
        self,
        learner: Any = Settings.learner,
        density_ratio: Any = Settings.density_ratio,
        correction: str = Settings.correction,
        loss: str = Settings.loss,
        prior: Ball | None = Settings.prior,
        anchor: Any = Settings.anchor,
        n_folds: int = Settings.n_folds,
        block_hours: int | None = Settings.block_hours,
        min_leaf_rows: int = Settings.min_leaf_rows,
        same_days: bool = Settings.same_days,
        random_state: int | None = Settings.random_state,
        n_jobs: int | None = -1,
        pooling: str = Settings.pooling,
        calendar: bool = Settings.calendar,
    ) -> None:
        self.learner = learner
        self.density_ratio = density_ratio
        self.correction = correction
        self.loss = loss
        self.prior = prior
        self.anchor = anchor
        self.n_folds = n_folds
        self.block_hours = block_hours
        self.min_leaf_rows = min_leaf_rows
        self.same_days = same_days
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.pooling = pooling
        self.calendar = calendar

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin.anchor = self.anchor  # a fitted anchor must stay fitted
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def set_params(self, **params: Any) -> Self:
        """`prior__radius` and `prior__center` also work where there is no prior yet, and never change a shared one."""
        if any(name.startswith("prior__") for name in params):
            params["prior"] = copy.copy(params.get("prior", self.prior)) or Ball()
        return super().set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        site: Any = None,
        X_target: Any = None,
        time: Any = None,
        group: Any = None,
        y_target: Any = None,
        time_target: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit one model per source and weigh them for the target.

        `X` is (n, p), and `y`, `site`, `time`, `group` and `sample_weight` have one entry per row, matched by position.
        `X_target` is (N, p), and `y_target` and `time_target` have N entries. `y_target` may be mostly NaN: any
        labels in it set the target's level. Without `site` all rows are one source, and without `X_target` they are
        the target too.
        """
        settings = self._settings()
        frame = self._name_features(X)
        if frame.shape[1] > limits.MAX_FEATURES:
            raise DataError(f"X has {frame.shape[1]} features; it needs from 1 to {limits.MAX_FEATURES}.")
        if len(frame) < limits.MIN_TARGET_ROWS:
            raise DataError(f"X has {len(frame)} sample(s), and a fit needs {limits.MIN_TARGET_ROWS}.")
        if X_target is None and (y_target is not None or time_target is not None):
            raise DataError("`y_target` and `time_target` describe the rows of `X_target`. Pass that too.")
        categorical = find_categorical({str(name): column for name, column in frame.items()})
        self._schema = Schema(tuple(frame.columns), categorical, anchor=settings.anchor_model)
        if settings.anchor_model is not None or settings.learner is not None:
            self._schema = self._schema.spelled_like(frame)
        clean = self._schema.clean(frame)
        refuse_identifiers(clean, categorical)
        self._source_notes: list[str] = []
        clean = self._without_placeholders(clean, "", self._source_notes)
        sources = self._split_sources(clean, y, site, time, group, sample_weight)
        if settings.prior:
            settings.prior.require_known(list(sources))
        if settings.calendar and (time is None or (time_target is None and X_target is not None)):
            raise DataError("`calendar=True` needs the rows' times. Pass `time` and `time_target`.")
        if X_target is None and not settings.fits_labels:
            target = replace(stack(list(sources.values())).unlabelled(), weight=None), list[str]()
        else:
            target = self._target_table(X if X_target is None else X_target, y_target, time_target, settings)

        self._fit_sources(sources, settings, limits.MIN_TARGET_ROWS if site is None else limits.MIN_SOURCE_ROWS)
        self._fitted_with = settings
        return self._weigh(*target, settings)

    def for_target(self, X_target: Any, y_target: Any = None, *, time: Any = None) -> Self:
        """A new fitted model for another target. No source model is refitted."""
        check_is_fitted(self)
        settings, fitted = self._settings(), self._fitted_with
        if self.random_state is None:
            settings = replace(settings, random_state=fitted.random_state)
        if (
            settings.anchor_model is not self._schema.anchor
            or (settings.of_sources, settings.calendar) != (fitted.of_sources, fitted.calendar)
            or settings.wants_detail > fitted.wants_detail
            or (fitted.pooling, settings.pooling) == ("none", "auto")
        ):
            raise DataError("A setting of the source models changed since `fit`. Call `fit` again.")
        if settings.prior:
            settings.prior.require_known(list(self._labels))
        return copy.copy(self)._weigh(*self._target_table(X_target, y_target, time, settings), settings)

    def with_readings(self, X: Any, y: Any, *, site: Any, time: Any) -> Self:
        """A copy whose predictions use these labelled rows of the sources, each at its own time. Nothing is refitted.

        Rows of any other site are ignored. They replace the readings of an earlier call.
        """
        check_is_fitted(self)
        frame, live = self._as_frame(X), copy.copy(self)
        if self._sources.held_out[0].rows.time is None:
            raise DataError("Readings are matched by time, and this model was fitted without. Pass `time` to `fit`.")
        site, y, time = (
            arguments.per_row(name, given, len(frame)) for name, given in (("site", site), ("y", y), ("time", time))
        )
        by_source = {name: rows for name, rows in rows_by_site(site).items() if name in map(key, self._labels)}
        if len(frame) and not by_source:
            message = f"No reading is of a source ({listing(self._labels)}), so none is used."
            warnings.warn(message, DrolWarning, stacklevel=2)
        live._readings_zone = arguments.zone(time)
        schema, seconds, live._readings = self._schema.spelled_for(frame), arguments.seconds_of(time), {}
        with serial_blas():
            if network := self._neighbours.network:
                for name, rows in by_source.items():
                    outcome = self._outcome("y_now", y.take(rows), len(rows), [])
                    live._readings[name] = network.encode(
                        schema, schema.clean(frame.take(rows)), outcome, seconds[rows]
                    )
            live._model = live._combined()
        return live

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        with serial_blas():
            return np.array(list(importances(self._model, self._target, _IMPORTANCE_PREDICTIONS).values()))

    @property
    def diagnostics_(self) -> pd.DataFrame:
        check_is_fitted(self)
        if self._diagnostics is None:  # the weights' ranges are worked out on first use
            mixture = self._evidence.combine(self._schema, self._weighed_with, ranges=True).mixture
            self._diagnostics = mixture.diagnostics().set_axis(self.weights_.index)
        return self._diagnostics

    @abstractmethod
    def _outcome(self, name: str, y: Any, rows: int, notes: list[str]) -> Array:
        """The argument of that name as numbers, and NaN where unknown."""

    def _serve(self, X: Any, time: Any, coverage: float | None = None) -> Predicted:
        check_is_fitted(self)
        frame = self._as_frame(X)
        if self._readings is not None:
            if time is None:
                raise DataError("Readings are matched by time. Pass `time`, or use the model without `with_readings`.")
            if len(zones := {self._readings_zone, arguments.zone(time)} - {None}) > 1:
                raise DataError(f"The readings and these rows are in two time zones ({listing(zones)}). Convert one.")
        rows = self._schema.encode(frame, time=arguments.times(time, len(frame)))
        with serial_blas():
            return self._model.serve(rows, cores(self.n_jobs), coverage=coverage)

    def _combined(self) -> RobustModel:
        network = self._neighbours.network if self._readings else None
        model = self._evidence.combine(self._schema, self._weighed_with, network)
        if not (self._readings and (link := model.mixture.link)):
            return model
        model, time = model.with_readings(self._readings, cores(self.n_jobs)), self._target.time
        first, last = self._neighbours.span
        if time is None or not first <= np.median(time) <= last:
            link = link.for_rows_of_unknown_time(model.readings, self._target)
        return replace(model, mixture=replace(model.mixture, link=link))

    def _settings(self) -> Settings:
        values = {field.name: getattr(self, field.name) for field in fields(Settings)}
        if self.random_state is None:
            values["random_state"] = int(np.random.default_rng().integers(2**31))
        return Settings(**{**values, "prior": copy.copy(self.prior)})

    def _fit_sources(self, sources: dict[str, Table], settings: Settings, fewest_rows: int) -> None:
        threads, schema = threads_each(len(sources), self.n_jobs), self._schema
        samples = {name: stages.source_sample(rows) for name, rows in sources.items()}

        def fit(name: str) -> SourceModel:
            return stages.fit_source(name, sources[name], schema, settings, threads, fewest_rows)

        with thread_pool(self.n_jobs) as pool:
            models = stages.in_order(list(pool.map(fit, sources)))
            sharing = pool.submit(
                fit_shared, models, samples, schema, settings, threads, spare_core=cores(self.n_jobs) > 1
            )
            crossing = Crossing(models, samples.__getitem__, settings)
            predictions = dict(zip(samples, pool.map(crossing.at, samples, samples.values()), strict=True))
            shared = found if (found := sharing.result()) and found.share else None

            def hold_out(name: str) -> stages.HeldOut:
                return stages.hold_out(name, samples[name], models, schema, predictions[name], shared)

            self._sources = Sources(list(pool.map(hold_out, samples)), shared)
        self._neighbours, self._readings = Neighbours(models, sources, schema, settings, shared), None

    def _weigh(self, target: Table, target_notes: list[str], settings: Settings) -> Self:
        labels = target.labelled().sample(limits.SOURCE_SAMPLE_ROWS)
        with thread_pool(self.n_jobs) as pool:
            self._target = stages.target_sample(target.canonical())
            self._evidence = self._sources.evidence(self._target, settings, labels, pool)
            self._weighed_with = settings
            self._model = self._combined()
        mixture = self._model.mixture
        index = pd.Index([self._labels[name] for name in mixture.models], name="source")
        self._diagnostics = None
        self.weights_ = pd.Series(mixture.weights, index, name="weight")
        self.gamma_ = pd.DataFrame(mixture.gamma, index, index)
        self.gamma_plugin_ = pd.DataFrame(mixture.gamma_plugin, index, index)
        self.worst_case_reward_ = mixture.worst_case_reward
        self.pooling_, self.expected_rmse_ = mixture.pooling, mixture.expected_rmse
        self.level_, self.radius_ = mixture.level, mixture.radius
        self.overlap_ = mixture.verdict
        self.notes_ = [*self._source_notes, *target_notes, *(note.text for note in mixture.notes)]
        for note in self.notes_:
            warnings.warn(note, DrolWarning, stacklevel=3)
        return self

    def _split_sources(
        self, clean: pd.DataFrame, y: Any, site: Any, time: Any, group: Any, sample_weight: Any
    ) -> dict[str, Table]:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        outcome, weight = (
            self._outcome("y", y, len(clean), self._source_notes),
            arguments.weights(sample_weight, len(clean)),
        )
        if np.asarray(y).ndim == 2:
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=3
            )
        site = np.full(len(clean), "source") if site is None else site
        codes, spellings = pd.factorize(arguments.per_row("site", site, len(clean)))
        codes_by_key: dict[str, list[int]] = {}
        for code, spelling in enumerate(spellings):
            codes_by_key.setdefault(key(spelling), []).append(code)
        codes_by_key.pop("", None)
        if not 0 < len(codes_by_key) <= limits.MAX_SOURCES:
            raise DataError(
                f"`site` has {len(codes_by_key):,} different values; it needs from 1 to {limits.MAX_SOURCES}. "
                "Is it the right column?"
            )
        seconds = None if time is None else arguments.seconds_of(arguments.per_row("time", time, len(clean)))
        groups = None if group is None else arguments.per_row("group", group, len(clean))
        usable = ~np.isnan(outcome) if seconds is None else ~np.isnan(outcome) & ~np.isnan(seconds)
        self._labels: dict[str, Any] = {}
        sources, dropped = {}, len(clean)
        for same in codes_by_key.values():
            label = min(spellings[same], key=str)
            self._labels[shown(label)] = label.strip() if isinstance(label, str) else label
            own = np.isin(codes, same) & usable
            rows, dropped = np.flatnonzero(own & (weight > 0)), dropped - own.sum()
            if own.any() and not len(rows):  # weights of 0 leave the site out
                del self._labels[shown(label)]
                continue
            table = self._schema.table(
                clean.take(rows),
                outcome[rows],
                None if seconds is None else seconds[rows].astype(np.int64),
                None if groups is None else groups.take(rows),
            )
            sources[shown(label)] = table.weighted(weight[rows]).labelled()
        self._source_notes += [f"{dropped} rows with no outcome, site or time were dropped."] if dropped else []
        return sources

    def _target_table(self, X_target: Any, y_target: Any, time: Any, settings: Settings) -> tuple[Table, list[str]]:
        frame, outcome, notes = self._as_frame(X_target), None, list[str]()
        if y_target is not None:
            outcome = self._outcome("y_target", y_target, len(frame), notes)
        if settings.fits_labels and (outcome is None or np.isnan(outcome).all()):
            raise DataError("The prior is centred on labels, but `y_target` has none. Pass some, or change the prior.")
        schema = self._schema.spelled_for(frame)
        clean = self._without_placeholders(schema.clean(frame), "the target's ", notes)
        return schema.table(clean, outcome, arguments.times(time, len(frame))), notes

    def _without_placeholders(self, clean: pd.DataFrame, whose: str, notes: list[str]) -> pd.DataFrame:
        keep = self.learner is not None or self._schema.anchor is not None
        for name in (name for name in self._schema.features if name not in self._schema.categorical):
            clean[name] = arguments.without_placeholders(f"{whose}{name!r}", clean[name].to_numpy(), notes, keep=keep)
        return clean

    def _name_features(self, X: Any) -> pd.DataFrame:
        frame = arguments.two_dimensional(X)
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex):
            self.feature_names_in_ = np.array([str(name) for name in X.columns], object)
            return frame.set_axis(list(self.feature_names_in_), axis=1)
        # Unnamed columns are named by their content, so that their order cannot matter either.
        content = [int(pd.util.hash_pandas_object(column, index=False).sum()) for _, column in frame.items()]
        ranks = np.argsort(np.argsort(content, kind="stable"))
        return frame.set_axis([f"#{rank} (column {position})" for position, rank in enumerate(ranks)], axis=1)

    def _as_frame(self, X: Any) -> pd.DataFrame:
        frame = arguments.two_dimensional(X)
        if isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame.set_axis(list(self._schema.features), axis=1)
