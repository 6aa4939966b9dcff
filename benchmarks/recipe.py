"""The published recipe: the baseline for both accuracy and speed.

For each target and source it tunes three XGBoost models (all rows, first half, second half), fits an uncapped
logistic density ratio per half, and floors the eigenvalues of Γ at 1e-5.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor


def tuned_xgboost(X, y):
    model = XGBRegressor(n_estimators=200, learning_rate=0.1, subsample=0.8, colsample_bytree=0.8, random_state=0)
    search = GridSearchCV(model, {"max_depth": [3, 6]}, cv=5, scoring="neg_mean_squared_error", n_jobs=-1)
    return search.fit(X, y).best_estimator_


@dataclass
class Fit:
    predictions: np.ndarray  # (N, L)
    plugin: np.ndarray
    gamma: np.ndarray

    def predict(self, corrected=True):
        return self.predictions @ _weights(self.gamma if corrected else self.plugin)


class Recipe:
    def __init__(self, X, y, site):
        self.sources = [(X[site == name], y[site == name]) for name in np.unique(site)]
        self.halves = [np.array_split(np.arange(len(labels)), 2) for _, labels in self.sources]
        self.full = [tuned_xgboost(*source) for source in self.sources]
        self.by_half = [
            [tuned_xgboost(rows[half], labels[half]) for half in halves]
            for (rows, labels), halves in zip(self.sources, self.halves, strict=True)
        ]

    def for_target(self, X_target):
        predictions = np.column_stack([model.predict(X_target) for model in self.full]).astype(float)
        plugin = predictions.T @ predictions / len(predictions)
        correction = np.zeros_like(plugin)
        for own, ((rows, labels), halves) in enumerate(zip(self.sources, self.halves, strict=True)):
            for trained, scored in ((0, 1), (1, 0)):
                held_out = rows[halves[scored]]
                ratio = _ratio(rows[halves[trained]], X_target, held_out)
                fitted = np.column_stack([models[trained].predict(held_out) for models in self.by_half])
                correction[:, own] += (ratio * (fitted[:, own] - labels[halves[scored]])) @ fitted / len(held_out) / 2
        return Fit(predictions, plugin, plugin - correction - correction.T)


def _ratio(source, target, at):
    rows = np.vstack([source, target])
    scaler = StandardScaler().fit(rows)
    classifier = LogisticRegression().fit(scaler.transform(rows), np.arange(len(rows)) >= len(source))
    return np.exp(classifier.decision_function(scaler.transform(at))) * len(source) / len(target)


def _weights(gamma):
    values, vectors = np.linalg.eigh(gamma)
    gamma = (vectors * np.maximum(values, 1e-5)) @ vectors.T
    gamma /= np.trace(gamma)
    size = len(gamma)
    return minimize(
        lambda q: (q @ gamma @ q, 2 * gamma @ q),
        np.full(size, 1 / size),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * size,
        constraints={"type": "eq", "fun": lambda q: q.sum() - 1},
        tol=1e-12,
    ).x
