"""Distributionally robust learning from several labelled sites for sites without labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from drol.errors import DrolError, DrolWarning
    from drol.estimator.classifier import DRoLClassifier
    from drol.estimator.regressor import DRoLRegressor
    from drol.method.settings import Ball

__version__ = "0.1.0"
__all__ = ["Ball", "DRoLClassifier", "DRoLRegressor", "DrolError", "DrolWarning"]

_HOMES = {
    "Ball": "method.settings",
    "DRoLClassifier": "estimator.classifier",
    "DRoLRegressor": "estimator.regressor",
    "DrolError": "errors",
    "DrolWarning": "errors",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without scikit-learn and LightGBM.
    if name not in _HOMES:
        raise AttributeError(f"module 'drol' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
