"""The span and the usual step of the times as they were read, so that a misreading shows."""

import numpy as np
import pandas as pd

from drol.io.tables.site_rows import SiteRows

_UNITS = {"year": 365 * 86_400, "month": 28 * 86_400, "week": 7 * 86_400, "day": 86_400, "hour": 3600, "minute": 60}


class Cadence:
    def __init__(self) -> None:
        self._ends: list[np.datetime64] = []
        self._steps: list[float] = []

    def add(self, rows: SiteRows) -> None:
        if rows.time is not None and len(rows):
            distinct = np.unique(rows.time)
            self._ends += [distinct[0], distinct[-1]]
            self._steps += [np.median(np.diff(distinct).astype(np.int64))] if len(distinct) > 1 else []

    @property
    def described(self) -> dict[str, str]:
        """The first and the last time, and the step between a site's rows. Empty if there is no time."""
        if not self._ends:
            return {}
        first, last = (f"{pd.Timestamp(end):%Y-%m-%d %H:%M}" for end in (min(self._ends), max(self._ends)))
        step = float(np.median(self._steps)) if self._steps else 0.0
        unit, length = next(((unit, length) for unit, length in _UNITS.items() if step >= length), ("second", 1))
        count = round(step / (30.4 * 86_400)) if unit == "month" else round(step / length, 1)
        return {"first": first, "last": last, "step": f"{count:g} {unit}{'s' * (count != 1)}" if step else "unknown"}


def time_lines(times: dict[str, str]) -> list[str]:
    return [f"Times: {times['first']} to {times['last']}, usually {times['step']} apart."] if times else []
