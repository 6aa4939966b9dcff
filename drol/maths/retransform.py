"""From a predicted mean of log(1 + y) to the mean of y, which is larger, and far larger where y is often 0."""

from dataclasses import dataclass

from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from drol.maths import Array

_SLOPES = (0.25, 1.5)


@dataclass(frozen=True)
class MeanCurve:
    """log E[1 + y] = centre + lift + slope·(prediction − centre)."""

    centre: float = 0.0
    lift: float = 0.0
    slope: float = 1.0

    @classmethod
    def fit(cls, prediction: Array, outcome: Array) -> "MeanCurve":
        """Poisson regression of 1 + y on held-out predictions, so the mean comes out right by construction."""
        centred = prediction - prediction.mean()

        def excess(slope: float) -> float:
            return float((softmax(slope * centred) - softmax(outcome)) @ centred)

        low, high = _SLOPES
        slope = low if excess(low) > 0 else high if excess(high) < 0 else brentq(excess, low, high)
        centre = float(prediction.mean())
        return cls(centre, float(logsumexp(outcome) - logsumexp(slope * centred)) - centre, float(slope))

    def __call__(self, prediction: Array) -> Array:
        return self.centre + self.lift + self.slope * (prediction - self.centre)
