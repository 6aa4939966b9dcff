"""Seasons, quarters, months and years: their names, edges and order."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np

from drol.errors import ConfigError
from drol.maths import Array

_MONTHS = {"season": 3, "quarter": 3, "month": 1, "year": 12}
_SEASONS = ("spring", "summer", "autumn", "winter")  # from March, in the north
_EXAMPLES = {"season": "2015-winter", "quarter": "2015-Q1", "month": "2015-03", "year": "2015", "all": "all"}


@dataclass(frozen=True)
class Calendar:
    """Periods are consecutive integers. A season takes the year in which it starts."""

    kind: str = "season"
    hemisphere: str = "north"

    @property
    def per_year(self) -> int:
        return 12 // _MONTHS.get(self.kind, 12)

    @property
    def length(self) -> timedelta:
        """Of an average period."""
        return timedelta(days=365.25) / self.per_year

    @property
    def _first_month(self) -> int:
        return 2 if self.kind == "season" else 0

    def of(self, times: Array) -> Array:
        """The period of each naive local time."""
        if self.kind == "all":
            return np.zeros(len(times), np.int64)
        months = times.astype("datetime64[M]").astype(np.int64) + 1970 * 12
        return (months - self._first_month) // _MONTHS[self.kind]

    def containing(self, moment: datetime) -> int:
        return int(self.of(np.array([moment.replace(tzinfo=None)], "datetime64[s]"))[0])

    def start(self, period: int) -> datetime:
        year, month = divmod(period * _MONTHS[self.kind] + self._first_month, 12)
        return datetime(year, month + 1, 1)

    def seconds(self, name: str) -> tuple[int, int]:
        """The named period's start and end on the local clock. Any whole year stands for all time."""
        period = 1970 if self.kind == "all" else self.parse(name)
        calendar = Calendar("year") if self.kind == "all" else self
        start, end = np.array([calendar.start(period), calendar.start(period + 1)], "datetime64[s]").astype(np.int64)
        return int(start), int(end)

    def name(self, period: int) -> str:
        year, position = divmod(period, self.per_year)
        season = _SEASONS[(position + 2 if self.hemisphere == "south" else position) % 4]
        return {
            "season": f"{year}-{season}",
            "quarter": f"{year}-Q{position + 1}",
            "month": f"{year}-{position + 1:02}",
            "year": str(year),
            "all": "all",
        }[self.kind]

    @lru_cache(maxsize=4096)  # noqa: B019  (there are ten calendars)
    def parse(self, name: str) -> int:
        wanted = name.strip().casefold().replace("fall", "autumn")
        first = int(wanted[:4]) * self.per_year if re.match(r"\d{4}", wanted, re.ASCII) else 0
        for period in range(first, first + self.per_year):
            if self.name(period).casefold() == wanted and (first or self.kind == "all"):
                return period
        raise ConfigError(f"{name!r} names no {self.kind} period. Write it like {_EXAMPLES[self.kind]}.")
