"""What a check has to say, and the picture that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from drol.maths import Array

_POINTS = 90


@dataclass(frozen=True)
class Trace:
    """One quantity over time at a site, summarised in at most 90 stretches. NaN where there were no rows."""

    label: str
    times: tuple[int, ...]  # seconds on the local clock, or positions if not `dated`
    mean: tuple[float, ...]
    low: tuple[float, ...]  # the band that holds eight rows in ten
    high: tuple[float, ...]
    sources: tuple[float, ...]  # the median of the other sources' means
    since: int | None  # where the checked rows begin
    dated: bool
    usual: float | None = None

    @classmethod
    def of(
        cls,
        label: str,
        own: pd.Series,
        sources: Sequence[pd.Series],
        since: int | None,
        *,
        dated: bool,
        usual: float | None,
    ) -> "Trace":
        """Each series is indexed by time."""
        count = min(_POINTS, max(2, own.index.nunique() // 2))
        edges = np.linspace(own.index.min(), own.index.max() + 1, count + 1)

        def by_stretch(series: pd.Series) -> "pd.api.typing.SeriesGroupBy":
            return series.groupby(np.searchsorted(edges, series.index, side="right") - 1)

        def whole(values: pd.Series | Array) -> tuple[float, ...]:
            return tuple(pd.Series(values, dtype=float).reindex(range(count)).tolist())

        others = pd.DataFrame([by_stretch(series).mean() for series in sources]).median()
        times, parts = tuple(((edges[1:] + edges[:-1]) // 2).astype(int).tolist()), by_stretch(own)
        low, high = whole(parts.quantile(0.1)), whole(parts.quantile(0.9))
        return cls(label, times, whole(parts.mean()), low, high, whole(others), since, dated, usual)


@dataclass(frozen=True)
class Finding:
    site: str  # empty if it concerns the whole project
    check: str
    status: Literal["ok", "alert", "unknown"]
    message: str
    subject: str = ""  # the feature, where there is one
    fault: str = ""  # tells two faults of one subject apart
    trace: Trace | None = None

    def row(self) -> dict[str, str]:
        return {"site": self.site, "check": self.check, "status": self.status, "message": self.message}
