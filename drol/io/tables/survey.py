"""Where one file has rows, from its site, time and outcome columns alone."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TypeVar

import numpy as np
import pandas as pd

from drol import limits
from drol.errors import DataError, listing
from drol.io.tables.reader import Piece, Reader, as_frame
from drol.maths import Array
from drol.names import key
from drol.project.config import Config
from drol.project.ledger import Span
from drol.rows.values import is_filled

Place = TypeVar("Place", int, str)


@dataclass(frozen=True)
class Survey:
    rows: Counter[tuple[int, str]]  # by period and site
    groups: dict[int, set[int]]  # row groups by period
    sites: dict[str, Span]  # by the key of the name
    labelled: dict[int, Span]  # the sources' labelled rows, by period
    days: pd.Series  # rows by day number
    labelled_days: Array
    unplaced: int


@lru_cache(maxsize=50_000)
def survey(reader: Reader, before: datetime | None = None) -> Survey:
    """Of the rows dated `before` that time, or of all."""
    config, outcome = reader.config, reader.headers.get(reader.config.columns.outcome)
    rows: Counter[tuple[int, str]] = Counter()
    groups: dict[int, set[int]] = {}
    sites: dict[str, Span] = {}
    labelled: dict[int, Span] = {}
    days, labelled_days, unplaced = [], [], 0
    with reader.file.blamed():
        for piece in reader.pieces(columns=[outcome] if outcome else []):
            refuse_too_many_sites(len(piece.sites), config)
            unplaced += int((~piece.placed()).sum())
            placed = piece.placed(before)
            time = piece.time[placed]
            places = pd.DataFrame({"period": config.calendar.of(time), "site": piece.site_codes[placed], "time": time})
            for (period, code), *span in _spans(places, ["period", "site"]).itertuples():
                rows[int(period), piece.sites[code]] += span[-1]
                groups.setdefault(int(period), set()).add(piece.group)
                _widen(sites, key(piece.sites[code]), *span)
            has_label = _has_label(piece, outcome, config)[placed]
            for period, *span in _spans(places[has_label], ["period"]).itertuples():
                _widen(labelled, int(period), *span)
            day = time.astype("datetime64[D]").astype(np.int64)
            days.append(pd.Series(day).value_counts())
            labelled_days.append(pd.unique(day[has_label]))
        if not rows and before is None:
            raise DataError("no row has both a site and a time. Deliver the file again, or remove it.")
    return Survey(rows, groups, sites, labelled, pd.concat(days), np.concatenate(labelled_days), unplaced)


def describe_strays(reader: Reader, start: datetime, end: datetime) -> str:
    """Names the first of the file's rows from `start` on. The rest of the data `end` earlier."""
    found = [(piece, np.flatnonzero(piece.placed() & ~piece.placed(start))) for piece in reader.pieces(columns=[])]
    piece, rows = next((piece, rows) for piece, rows in found if len(rows))
    count, site = sum(len(rows) for _, rows in found), piece.sites[piece.site_codes[rows[0]]]
    return (
        f"{reader.file.name}: data row {piece.first_row + rows[0] + 1}, of {site}, is dated "
        f"{piece.time[rows[0]].item():%Y-%m-%d}, long after the rest of the data end on {end:%Y-%m-%d}. "
        f"{'It is' if count == 1 else f'It and {count - 1} more such rows are'} left out until the date is "
        "corrected, or more rows follow."
    )


def refuse_too_many_sites(count: int, config: Config) -> None:
    if count > limits.MAX_SITES:
        column = listing(map(repr, config.columns.site_columns))
        raise DataError(
            f"the site column {column} has {count:,} different values; the limit is "
            f"{limits.MAX_SITES:,}. Is it a time or an ID? Name the column that says where a row was measured."
        )


def _has_label(piece: Piece, outcome: str | None, config: Config) -> Array:
    """Whether each row is a source's, and has an outcome."""
    flags = np.array([*map(config.is_source, piece.sites), False])[piece.site_codes]
    if outcome is None:
        return np.zeros_like(flags)
    missing = config.rule(config.columns.outcome).missing_values
    flags[flags] = is_filled(as_frame(piece.raw.select([outcome]).filter(flags))[outcome], missing)
    return flags


def _spans(places: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return places.groupby(by)["time"].agg(["min", "max", "size"])


def _widen(spans: dict[Place, Span], place: Place, first: pd.Timestamp, last: pd.Timestamp, rows: int) -> None:
    span = Span(first.to_pydatetime(), last.to_pydatetime(), int(rows))
    spans[place] = spans[place] | span if place in spans else span
