"""The estimator for two labels. The second becomes 1 and the first 0, and the regressor's stages do the rest."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target

from drol.errors import DataError, listing
from drol.estimator.base import DRoL
from drol.maths import Array
from drol.rows import arguments

_LEAST_CHANCE = 1e-3  # a mixture of regressions can reach 0 or 1, which no finite data can show


class DRoLClassifier(ClassifierMixin, DRoL):
    """`DRoLRegressor` for any two labels, with the same parameters and attributes, and `classes_`.

    Rewards and errors are those of the second label's probability, so `expected_rmse_` is the root of a Brier score.
    """

    __metadata_request__predict: ClassVar = {"time": True}
    __metadata_request__predict_proba: ClassVar = {"time": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def predict_proba(self, X: Any, *, time: Any = None) -> Array:
        """(n, 2), in the order of `classes_`."""
        chance = np.clip(self._serve(X, time).values, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any, *, time: Any = None) -> Array:
        likelier = self.predict_proba(X, time=time).argmax(axis=1)
        return self.classes_[likelier]

    def _outcome(self, name: str, y: Any, rows: int, notes: list[str]) -> Array:
        labels = arguments.per_row(name, y, rows)
        known = labels.dropna().infer_objects()
        if name == "y":
            if known.nunique() != 2:
                kind = type_of_target(known.to_numpy(), "y", raise_unknown=True) if known.dtype.kind in "fiu" else ""
                raise DataError(
                    f"Only binary classification is supported. "
                    f"`y` has {known.nunique()} class(es){kind and f', {kind}'}: "
                    f"{listing(known.unique(), 5)}. Give two labels, or use DRoLRegressor."
                )
            self.classes_ = np.array(sorted(known.unique()), None if known.dtype.kind in "biuf" else object)
        if len(strange := known[~known.isin(self.classes_)]):
            raise DataError(f"`{name}` has {strange.iloc[0]!r}, which is not one of {listing(self.classes_)}.")
        return pd.Series(known == self.classes_[1], dtype=float).reindex(labels.index).to_numpy()
