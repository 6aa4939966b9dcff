"""Stationary weather, and the faults to inject into it."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from drol.checks.drift import Inputs
from drol.checks.observed import Observed
from drol.maths.folds import YEAR
from drol.rows.schema import Schema

FAULTS = {
    "3 SD shift": lambda values: values + 3 * values.std(),
    "°C to °F": lambda values: 1.8 * values + 32,
    "stuck sensor": lambda values: values.where(np.arange(len(values)) < 0.75 * len(values)).ffill(),
    "gone null": lambda values: values * np.nan,
}


def series(seed, rows, carry=0.95):
    """Two independent stretches of hourly AR(1) features, with rain that is always 0."""
    rng = np.random.default_rng(seed)

    def stretch():
        noise = lfilter([np.sqrt(1 - carry**2)], [1, -carry], rng.normal(size=(4, rows + 200)))[:, 200:]
        columns = {"temperature": 12 + 6 * noise[0], "pressure": 1010 + 8 * noise[1], "dew": 5 * noise[2]}
        return pd.DataFrame({**columns, "wind": np.exp(0.5 * noise[3]), "rain": 0.0}).round(1)

    return stretch(), stretch()


def alerts_on(reference, recent, step=3600):
    """For a lone site, whose reference is the same days of the year before."""
    schema, start = Schema(tuple(reference), tuple(reference.select_dtypes("category"))), 40 * YEAR
    now, before = (
        schema.table(frame, time=first + step * np.arange(len(frame)))
        for frame, first in ((recent, start), (reference, start - max(YEAR, step * len(reference))))
    )
    seen = Observed.of({"site": now}, {"site": before}, (), (start - step // 2, now.time[-1] + step // 2))
    return [finding for finding in Inputs(seen).check(seen.sites["site"], None) if finding.status == "alert"]
