"""How far the sources' readings at one time move a prediction at another site.

    correction = Σ_l w_l (b·surprise_l + c·gap_l) / (Σ_l w_l + doubt)

A surprise is a source's label less its own model's prediction. A gap is that prediction less the site's, each measured
from its own level. With b = c = 1 and equal w, the result is the plain mean of the readings at the site's level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from drol.maths import Array

_SHARPNESSES = (0.0, 1.0, 2.0, 4.0)
_DOUBTS = np.array([0.03, 0.1, 0.3, 1, 3, 10, 30])
_NEAR = 0.5  # of the usual distance: nearer than this hardly counts for more
_TRACKING_MUST_GAIN = 0.01  # of the error with equal weights
_LEAST_GAIN = 0.01
_RIDGE = 1e-3
_CAUTION = 1.0  # standard errors taken off the left-out sources' mean slope
_ERROR_GROWTH = 1 / 3  # the squared error that readings leave grows as this power of the distance
_WILD = 6.0  # standard deviations


@dataclass(frozen=True)
class Heard:
    """What L sources read at the times of n rows. Each is (n, L), and NaN where a source has no reading."""

    surprise: Array
    gap: Array
    distance: Array  # between the source's features and the row's

    def take(self, rows: Array) -> "Heard":
        return Heard(self.surprise[rows], self.gap[rows], self.distance[rows])

    def only(self, kept: Array) -> "Heard":
        return replace(self, surprise=np.where(kept, self.surprise, np.nan))

    def judged(self, usual_distance: float, agreement: "Agreement | None") -> "Heard":
        """With distances as multiples of the usual one, and without wild readings."""
        scaled = replace(self, distance=self.distance / usual_distance)
        return agreement.without_wild(scaled) if agreement else scaled

    @property
    def counts(self) -> Array:
        return np.sum(~np.isnan(self.surprise), axis=1)

    def discounted(self, gain: Array, remaining: float) -> Array:
        """A row that is farther from every source than they are from each other keeps more of its error."""
        farther = np.fmax(np.fmin.reduce(np.where(np.isnan(self.surprise), np.nan, self.distance), axis=1), 1)
        left = np.minimum((1 - gain * (1 - remaining)) * farther**_ERROR_GROWTH, 1)
        return (1 - left) / (1 - remaining or 1)

    def sums(self, sharpness: float) -> Array:
        """(3, n): the readings' total weight, and their weighted sums of surprises and of gaps."""
        present = ~np.isnan(self.surprise)
        weights = present * (((_NEAR + 1) / (_NEAR + np.nan_to_num(self.distance))) ** sharpness if sharpness else 1.0)
        return np.array([np.sum(weights * each, 1, where=present) for each in (1.0, self.surprise, self.gap)])


@dataclass(frozen=True)
class Agreement:
    """The standard deviations by which a wild reading is told."""

    surprise: float
    between: float  # of one source's surprise from another's at the same time

    @classmethod
    def among(cls, own: Sequence[Array], heard: Sequence[Heard]) -> "Agreement":
        """From each source's own surprises, and the others' at those times."""
        surprise = float(np.sqrt(np.mean(np.concatenate(own) ** 2)))
        differences = np.concatenate([(h.surprise - s[:, None]).ravel() for s, h in zip(own, heard, strict=True)])
        return cls(surprise, max(float(np.sqrt(np.nanmean(differences**2) / 2)), surprise / 20))

    def without_wild(self, heard: Heard) -> Heard:
        """A reading is judged by the others of its time, so an event that all of them show is believed."""
        ordered, counts = np.sort(heard.surprise, axis=1), heard.counts[:, None]
        lower, upper = (np.take_along_axis(ordered, at, 1) for at in (np.maximum(counts - 1, 0) // 2, counts // 2))
        middle = np.where(np.abs(lower) < np.abs(upper), lower, upper) * (counts > 1)  # the model breaks a tie
        # Sources differ by more in a large event.
        usual = np.where(counts > 1, self.between * (1 + np.abs(middle) / (3 * self.surprise or 1)), self.surprise)
        return heard.only(np.abs(heard.surprise - middle) <= _WILD * usual)


@dataclass(frozen=True, eq=False)
class Trust:
    slopes: Array  # b and c, each from 0 to 1
    sharpness: float  # w falls as this power of the distance
    doubt: float
    usual_strength: float = 1.0

    def apply(self, heard: Heard) -> tuple[Array, Array]:
        """Each row's correction, and how much of the usual gain its readings bring, from 0 to 1."""
        weight, *sums = heard.sums(self.sharpness)
        strength = weight / (weight + self.doubt)
        return self.slopes @ sums / (weight + self.doubt), np.minimum(strength / self.usual_strength, 1)


def learn_trust(misses: Sequence[Array], heard: Sequence[Heard]) -> Trust | None:
    """From the misses at each left-out source, and what the others read then. None if readings would not help."""
    rng = np.random.default_rng(0)
    thinned = [_thinned(each, rng) for each in heard]
    # By sharpness, source and doubt. Each source's error counts relative to its own size.
    moments = np.array(
        [[_moments(*pair, power) for pair in zip(misses, thinned, strict=True)] for power in _SHARPNESSES]
    )
    total = moments.sum(axis=1)
    errors = _error(moments, _slopes(total[:, None] - moments)).mean(axis=1)
    errors[1:] *= 1 + _TRACKING_MUST_GAIN
    power, doubt = min(product(*map(range, errors.shape)), key=errors.__getitem__)
    if errors[power, doubt] > 1 - _LEAST_GAIN:
        return None
    slopes, by_source = _slopes(total[power, doubt]), moments[power, :, doubt]
    held = (by_source[:, 2, :2] @ slopes) / np.maximum(by_source[:, :2, :2] @ slopes @ slopes, 1e-12)
    slopes = slopes * np.clip(1 - _CAUTION * held.std(ddof=1) / np.sqrt(len(held)), 0, 1)
    trust = Trust(slopes, _SHARPNESSES[power], float(_DOUBTS[doubt]))
    strength = np.concatenate([trust.apply(each)[1] for each in heard])
    return replace(trust, usual_strength=float(strength[strength > 0].mean())) if slopes.any() else None


def nearest(times: Array, instants: Array, step: int) -> Array:
    """Each time's position among the ascending `instants`, or -1 if none is within half a step."""
    if not len(instants):
        return np.full(len(times), -1)
    found = np.searchsorted((instants[1:] + instants[:-1]) / 2, times)
    return np.where(2 * np.abs(instants[found] - times) < step, found, -1)


def _thinned(heard: Heard, rng: np.random.Generator) -> Heard:
    """Every fourth row keeps about one reading, which shows what a few are worth against many."""
    rows, sources = heard.surprise.shape
    return heard.only((np.arange(rows) % 4 > 0)[:, None] | (rng.random((rows, sources)) < 1.5 / sources))


def _moments(miss: Array, heard: Heard, sharpness: float) -> Array:
    """(doubts, 3, 3) second moments of the two terms of the correction, and the miss."""
    weight, *sums = heard.sums(sharpness)
    columns = np.empty((len(_DOUBTS), 3, len(miss)))
    columns[:, :2], columns[:, 2] = np.array(sums) / (weight + _DOUBTS[:, None, None]), miss
    return columns @ columns.transpose(0, 2, 1) / (miss @ miss or 1)


def _slopes(moments: Array) -> Array:
    ridged = moments[..., :2, :2] + np.eye(2) * (_RIDGE * moments[..., 2:, 2:] + 1e-12)
    return np.clip(np.linalg.solve(ridged, moments[..., :2, 2:])[..., 0], 0, 1)


def _error(moments: Array, slopes: Array) -> Array:
    left = np.concatenate([-slopes, np.ones_like(slopes[..., :1])], axis=-1)
    return np.einsum("...i,...ij,...j", left, moments, left)
