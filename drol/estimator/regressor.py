"""The estimator for numbers."""

from typing import Any, ClassVar

from sklearn.base import RegressorMixin

from drol.estimator.base import DRoL
from drol.maths import Array
from drol.method.records import COVERAGE
from drol.rows import arguments


class DRoLRegressor(RegressorMixin, DRoL):
    __doc__ = DRoL.__doc__
    __metadata_request__predict: ClassVar = {"time": True}

    def predict(self, X: Any, *, time: Any = None) -> Array:
        """With `time`, rows of days that no source covered get nothing that was learned for those that they did."""
        return self._serve(X, time).values

    def predict_interval(self, X: Any, coverage: float = COVERAGE, *, time: Any = None) -> Array:
        """(n, 2) bounds that hold about that share of the target's outcomes, as left-out sources show."""
        return self._serve(X, time, coverage).bounds

    def _outcome(self, name: str, y: Any, rows: int, notes: list[str]) -> Array:
        return arguments.without_placeholders(f"`{name}`", arguments.numbers(name, y, rows), notes)
