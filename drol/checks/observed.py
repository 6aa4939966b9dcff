"""Every site's recent rows and its past, ready to be compared."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from drol.checks.windows import Windows, times_of
from drol.maths import Array
from drol.maths.folds import WEEK, usual_step
from drol.rows.table import Table

_TAIL_ROWS = 14


@dataclass(frozen=True, eq=False)
class SiteSeries:
    """A site's rows, each table in time order. If they are not `dated`, their times are positions."""

    site: str
    past: Table
    recent: Table
    is_source: bool
    dated: bool

    def column(self, values: Callable[[Table], Array], since: float = -np.inf) -> pd.Series:
        """One value per row from that time on, by time."""
        past, recent = (pd.Series(values(rows), times_of(rows), float) for rows in (self.past, self.recent))
        return pd.concat([past[(past.index >= since) & ~(past.index >= recent.index.min())], recent])


@dataclass(frozen=True, eq=False)
class Observed:
    """All tables have the same features and categories. A site with no recent rows is absent."""

    sites: dict[str, SiteSeries]
    start: int  # the recent rows come after it
    end: int
    step: int  # between the past's rows
    past: tuple[int, int]  # its first and last time
    dated: bool

    @classmethod
    def of(
        cls,
        recent: Mapping[str, Table],
        past: Mapping[str, Table],
        sources: Collection[str],
        span: tuple[int, int],
        *,
        dated: bool = True,
    ) -> "Observed":
        tables = [*recent.values(), *past.values()]
        levels = {
            name: tuple(sorted({level for rows in tables for level in rows.levels[name]}))
            for name in (tables[0].levels if tables else ())
        }
        sites = {}
        for site, rows in recent.items():
            before = past.get(site, rows.take(slice(0)))
            sites[site] = SiteSeries(site, before.with_levels(levels), rows.with_levels(levels), site in sources, dated)
        times = [times_of(rows) for rows in past.values() if len(rows)] or [np.array(span[:1])]
        ends = int(min(time[0] for time in times)), int(max(time[-1] for time in times))
        return cls(sites, *span, int(np.median(list(map(usual_step, times)))), ends, dated)

    @property
    def sources(self) -> list[SiteSeries]:
        return [site for site in self.sites.values() if site.is_source]

    def windows(self, site: SiteSeries | None = None) -> list[Windows]:
        """The whole recent rows and then, since they dilute a fresh fault, their tail.

        They are cut to the site's own rows in eighths, so that sites share their windows if they can.
        """
        eighth, first, last = (self.end - self.start) / 8, 0, 8
        if site and self.dated:
            time = times_of(site.recent)
            first, last = int((time[0] - 1 - self.start) / eighth), int(np.ceil((time[-1] - self.start) / eighth))
        start, end = self.start + int(first * eighth), self.start + int(np.ceil(last * eighth))
        tail = max(WEEK, _TAIL_ROWS * self.step)
        starts = [start, end - tail] if self.dated and 2 * tail <= end - start else [start]
        return [Windows.of(each, end, self.past, self.step, dated=self.dated) for each in starts]
