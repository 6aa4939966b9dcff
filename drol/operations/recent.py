"""Reads each site's recent rows, and the past that they are compared with."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from drol.checks.findings import Finding
from drol.checks.observed import Observed
from drol.checks.windows import MIN_ROWS, history_for, times_of, window_for
from drol.errors import DrolError
from drol.io.tables.dataset import Dataset
from drol.io.tables.site_rows import SiteRows
from drol.io.workspace import Workspace
from drol.maths.folds import DAY
from drol.names import key
from drol.project.ledger import Build
from drol.rows.schema import Schema
from drol.rows.table import Table, stack

_WINDOW_ROWS = 3_000  # kept of each site and window
_PERIOD_ROWS = 25_000  # and of each site and period
_READ_ROWS = 2_000_000  # periods are read together up to this many rows
_UNDATED_SPAN = 1_000  # rows with no time are spread over this many positions


def seconds(moment: datetime) -> int:
    return int(np.datetime64(moment, "s").astype(np.int64))


def moment_of(time: int) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=int(time))


class Reading:
    """Of the whole of `file`, or else of the data's last window. The sources are always read."""

    def __init__(self, workspace: Workspace, schema: Schema, sites: Sequence[str], file: Dataset | None) -> None:
        self.workspace, self.config, self.schema, self.file = workspace, workspace.config, schema, file
        self.names = {key(site): site for site in (*self.config.sources, *sites)}
        self.dated, self.data = bool(self.config.columns.time), None if file else workspace.data
        with suppress(DrolError):  # a file can be checked against the stored rows alone
            self.data = workspace.data

    def observe(self, due: datetime | None) -> tuple[Observed, list[Finding]]:
        """No row later than `due` counts. The findings name values that no measurement can have."""
        source, sources = self.file or self.workspace.data, [self.names[key(site)] for site in self.config.sources]
        start, end = self._span(source, min(due or datetime.max, source.extent.end))
        parts = [self._cut(part, start, end) for part in self._read(source, self._periods(source, start, end))]
        recent = {part.site: self._table(part).sample(_WINDOW_ROWS) for part in parts if len(part)}
        pieces: dict[str, list[Table]] = {}
        for site, rows in self._past(start, end):
            pieces.setdefault(site, []).append(rows)
        past = {site: stack(tables).canonical() for site, tables in pieces.items()}
        if self.dated:
            meanwhile = {site: _between(past[site], start, end) for site in sources if self.file and site in past}
            recent = {site: rows for site, rows in meanwhile.items() if len(rows)} | recent
            earlier = {site: _between(rows, -np.inf, start) for site, rows in past.items()}
            # A file that is as old as the data has nothing before it, so the data as a whole stand in.
            if not self.file or any(len(rows) >= MIN_ROWS for rows in earlier.values()):
                past = earlier
        else:
            start, end = 0, _UNDATED_SPAN
            recent = {site: _positioned(rows, 0) for site, rows in recent.items()}
            past = {site: _positioned(rows, -_UNDATED_SPAN) for site, rows in past.items()}
        impossible = [finding for part in parts for finding in self._impossible(part)]
        return Observed.of(recent, past, sources, (start, end), dated=self.dated), impossible

    def _span(self, source: Dataset, end: datetime) -> tuple[int, int]:
        """Half a step is added, so that no row sits on the edge of a window that is moved back by years."""
        step, days = source.step, self.config.monitor_days
        last = seconds(end) + step // 2
        if self.file or not self.dated:
            return seconds(source.start) - step // 2 - 1, last
        return last - (days * DAY if days else window_for(step)), last

    def _periods(self, data: Dataset, start: float, end: float) -> list[int]:
        first, last = self.config.calendar.of(np.array([start, end]).astype("datetime64[s]"))
        return [period for period in data.periods if first <= period <= last]

    def _read(self, data: Dataset, periods: Sequence[int]) -> list[SiteRows]:
        parts = data.read(periods, self.names.values(), self.schema, needs="nothing")
        return [replace(part, site=self.names[key(part.site)]) for part in parts]

    def _past(self, start: int, end: int) -> Iterator[tuple[str, Table]]:
        """From the data, whichever periods were fitted, and from the store for what they no longer give."""
        length, read = end - start, set[int]()
        first, data = start - history_for(length), self.data if self.dated or self.file else None
        if data:
            reach = max(end, seconds(data.start) + history_for(length)) if seconds(data.start) >= start else end
            for batch in _batches(data, self._periods(data, first, reach)):
                for attempt in [batch, *([period] for period in batch if len(batch) > 1)]:
                    with suppress(DrolError):  # the flows that fit those periods name the fault
                        parts = self._read(data, attempt) if read.isdisjoint(attempt) else []
                        yield from [(part.site, self._thinned(part, first, length, len(attempt))) for part in parts]
                        read.update(attempt)
        calendar = self.config.calendar
        for build in self.workspace.builds:
            period, labelled = calendar.parse(build.fit.period), build.fit.labelled
            if build.fit.forward or period < calendar.containing(moment_of(first)):
                continue
            if period not in read:
                yield from self._stored(build, first, np.inf)
            elif data and self.dated and labelled and labelled.first < data.start:
                yield from self._stored(build, first, seconds(data.start) - 1)

    def _stored(self, build: Build, start: float, end: float) -> Iterator[tuple[str, Table]]:
        for site in self.names.values():
            if name := build.stored_rows(site, labelled=True):
                rows = self.schema.adopt(self.workspace.store.table(name), build.schema)
                yield site, _between(rows, start, end) if self.dated else replace(rows, time=None)

    def _thinned(self, part: SiteRows, first: int, length: int, periods: int) -> Table:
        part = self._cut(part, first, np.inf)
        windows = np.ptp(part.time.astype(np.int64)) / length if part.time is not None and len(part) else 0
        return self._table(part).sample(min(periods * _PERIOD_ROWS, int(_WINDOW_ROWS * (1 + windows))))

    def _cut(self, part: SiteRows, start: float, end: float) -> SiteRows:
        time = None if part.time is None else part.time.astype(np.int64)
        return part if time is None else part.take((time > start) & (time <= end))

    def _table(self, part: SiteRows) -> Table:
        marks = self._marks(part).reindex(columns=part.clean.columns, fill_value=False)
        return replace(part, clean=part.clean.mask(marks)).table(self.schema, self.config.columns.outcome).canonical()

    def _marks(self, part: SiteRows) -> pd.DataFrame:
        marks, outcome = np.isinf(part.clean.select_dtypes("number")), self.config.columns.outcome
        if self.schema.transform == "log1p":
            marks[outcome] |= part.clean[outcome] < 0
        return marks

    def _impossible(self, part: SiteRows) -> Iterator[Finding]:
        for name, count in self._marks(part).sum().items():
            if count:
                message = f"{name!r} has {count} impossible values. Correct them."
                yield Finding(part.site, "inputs", "alert", message, str(name), "impossible")


def _batches(data: Dataset, periods: Sequence[int]) -> Iterator[list[int]]:
    batch, size = list[int](), 0
    for period in periods:
        rows = sum(count for (other, _), count in data.rows.items() if other == period)
        if batch and size + rows > _READ_ROWS:
            yield batch
            batch, size = [], 0
        batch, size = [*batch, period], size + rows
    yield batch


def _between(rows: Table, start: float, end: float) -> Table:
    return rows.take((times_of(rows) > start) & (times_of(rows) <= end))


def _positioned(rows: Table, start: int) -> Table:
    return replace(rows, time=start + 1 + np.arange(len(rows)) * _UNDATED_SPAN // max(1, len(rows)))
