"""Seasons, quarters, months and years: their names, edges and order."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from drol.errors import ConfigError
from drol.maths import Array

_MONTHS = {"season": 3, "quarter": 3, "month": 1, "year": 12}
_SEASONS = ("spring", "summer", "autumn", "winter")  # from March, in the north
_EXAMPLES = {"season": "2015-winter", "quarter": "2015-Q1", "month": "2015-03", "year": "2015", "all": "all"}
_HISTORY_YEARS = 5


@dataclass(frozen=True)
class Calendar:
    """Periods are consecutive integers. A season takes the year in which it starts."""

    kind: str = "season"
    hemisphere: str = "north"

    @property
    def per_year(self) -> int:
        return 12 // _MONTHS.get(self.kind, 12)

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

    def parse(self, name: str) -> int:
        wanted = name.strip().casefold().replace("fall", "autumn")
        first = int(wanted[:4]) * self.per_year if re.match(r"\d{4}", wanted, re.ASCII) else 0
        for period in range(first, first + self.per_year):
            if self.name(period).casefold() == wanted and (first or self.kind == "all"):
                return period
        raise ConfigError(f"{name!r} names no {self.kind} period. Write it like {_EXAMPLES[self.kind]}.")

    def knows(self, name: str) -> bool:
        """False for a name that was stored under another kind of period."""
        try:
            self.parse(name)
        except ConfigError:
            return False
        return True

    def is_later(self, name: str, other: str) -> bool:
        return self.knows(name) and self.parse(name) > self.parse(other)

    def cron_months(self) -> str:
        """The months in which a period starts, as a cron field."""
        step = _MONTHS.get(self.kind, 1)
        return "*" if step == 1 else ",".join(str(month + 1) for month in range(self._first_month, 12, step))

    def like(self, period: int, known: list[int]) -> list[int]:
        """The same part of the year in recent earlier years."""
        earliest = period - _HISTORY_YEARS * self.per_year
        return [
            other for other in sorted(known) if earliest <= other < period and (period - other) % self.per_year == 0
        ]

    def training_periods(self, period: int, known: list[int]) -> list[int]:
        """What to fit on before `period` has rows: like periods or, lacking those, up to a year of the past."""
        return self.like(period, known) or sorted(other for other in known if other < period)[-self.per_year :]
