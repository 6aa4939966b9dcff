"""The method's settings, and the one home of their defaults."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from drol.errors import ConfigError, suggest
from drol.names import key

_CHOICES = {
    "density_ratio": ("logistic", "lightgbm", "moments", "none"),
    "correction": ("auto", "full", "none"),
    "loss": ("reward", "squared_error", "regret"),
    "anchor": ("mean", "zero"),
    "pooling": ("auto", "none"),
}
_WHOLE_NUMBERS = {
    "n_folds": (2, 20),
    "block_hours": (1, 100_000),
    "min_leaf_rows": (1, 10_000),
    "random_state": (0, 2**31 - 1),
}


@dataclass(frozen=True)
class Ball:
    """The prior that the target is a mixture within `radius` of `center`.

    `center` is "uniform", "labels" (fitted to the target's labels) or a weight per source, where a source
    left out has weight 0. `radius` is a Euclidean distance, or "auto" to choose it by leaving one source out.
    """

    center: str | Mapping[Any, float] = "uniform"
    radius: float | str = 0.2

    def __post_init__(self) -> None:
        if self.radius != "auto" and not (isinstance(self.radius, Real) and float(self.radius) >= 0):
            raise ConfigError(f"The prior's radius must be 0 or more, or 'auto', not {self.radius!r}.")
        if isinstance(self.center, Mapping):
            weights = list(self.center.values())
            if not all(isinstance(w, Real) and float(w) >= 0 for w in weights) or abs(sum(weights) - 1) > 1e-6:
                raise ConfigError(f"The prior's center needs weights of 0 or more that sum to 1, not {self.center}.")
        elif not isinstance(self.center, str) or self.center not in ("uniform", "labels"):
            raise ConfigError(
                f"The prior's center must be 'uniform', 'labels' or a weight per source, not {self.center!r}."
            )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"center": self.center, "radius": self.radius}

    def set_params(self, **params: Any) -> "Ball":
        """In place, as scikit-learn expects."""
        if unknown := params.keys() - self.get_params().keys():
            raise ConfigError(f"Ball has no parameter {min(unknown)!r}. {suggest(min(unknown), self.get_params())}")
        vars(self).update(vars(replace(self, **params)))
        return self

    def require_known(self, sources: Sequence[str]) -> None:
        for site in self.center if isinstance(self.center, Mapping) else ():
            if key(site) not in map(key, sources):
                raise ConfigError(
                    f"The prior's center names {site!r}, which is no source. {suggest(str(site), sources)}"
                )


@dataclass(frozen=True)
class Settings:
    learner: Any = None
    density_ratio: Any = "logistic"
    correction: str = "auto"
    loss: str = "reward"
    prior: Ball | None = None
    anchor: Any = "mean"
    n_folds: int = 3
    block_hours: int | None = None
    min_leaf_rows: int = 5
    same_days: bool = True
    random_state: int = 0
    pooling: str = "auto"
    calendar: bool = False

    def __post_init__(self) -> None:
        accepted_objects = {
            "density_ratio": hasattr(self.density_ratio, "predict_proba"),
            "anchor": self.anchor_model is not None or (isinstance(self.anchor, Real) and math.isfinite(self.anchor)),
        }
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not accepted_objects.get(name) and value not in choices:
                raise ConfigError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")
        for name, (least, most) in _WHOLE_NUMBERS.items():
            value = getattr(self, name)
            if value is None and getattr(Settings, name) is None:
                continue
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise ConfigError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
        if self.learner is not None and not (hasattr(self.learner, "fit") and hasattr(self.learner, "get_params")):
            raise ConfigError(f"learner must be None or a scikit-learn regressor or classifier, not {self.learner!r}.")
        if self.prior is not None and not isinstance(self.prior, Ball):
            raise ConfigError(f"prior must be None or a Ball, not {self.prior!r}.")
        if self.loss == "regret" and self.prior is not None:
            raise ConfigError("loss 'regret' is defined on the whole simplex only. Remove the prior.")

    @property
    def anchor_model(self) -> Any:
        return self.anchor if hasattr(self.anchor, "predict") else None

    @property
    def fits_labels(self) -> bool:
        return self.prior is not None and self.prior.center == "labels"

    @property
    def as_federated(self) -> bool:
        """Whether source models are fitted as if to be handed on, so that a central run can reproduce an exchange."""
        return self.learner is None and self.density_ratio == "moments"

    @property
    def wants_detail(self) -> bool:
        return self.fits_labels and self.same_days and not self.as_federated

    @property
    def named_sources(self) -> set[str]:
        """The keys of the sources that the prior gives weight by name."""
        center = self.prior.center if self.prior else None
        return {key(site) for site, weight in center.items() if weight} if isinstance(center, Mapping) else set()

    @property
    def of_sources(self) -> tuple[Any, ...]:
        """What all parties' source models must share. Each one's calendar and detail trees are its own affair."""
        return self.learner, self.n_folds, self.block_hours, self.min_leaf_rows, self.same_days, self.random_state
