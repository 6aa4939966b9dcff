"""Rows that repeat a site and a time, and what that usually means."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from drol.errors import listing
from drol.io.tables.site_rows import SiteRows
from drol.method.notes import Note

_FEW_VALUES = 50


def repeat_notes(sites: Sequence[SiteRows], period: str, *, grouped: bool) -> list[Note]:
    """All such rows are used: only the user can tell two patients from one row saved twice."""
    copies, clashes, apart = {}, {}, list[set[str]]()
    for rows in sites:
        if rows.time is None or (grouped and rows.group is None) or pd.Index(rows.time).is_unique:
            continue
        marks = {"\0time": rows.time, "\0group": "" if rows.group is None else rows.group.to_numpy()}
        frame = rows.clean.assign(**marks)
        distinct = frame[~pd.util.hash_pandas_object(frame, index=False).duplicated().to_numpy()]
        distinct_times = distinct[~_clocks_may_go_back(distinct["\0time"])]
        copies[rows.site] = len(frame) - len(distinct)
        clashes[rows.site] = int(distinct_times.duplicated(list(marks)).sum()) if not grouped else 0
        if clashes[rows.site]:
            few = [name for name in rows.clean.columns[:-1] if distinct_times[name].nunique() <= _FEW_VALUES]
            apart.append({name for name in few if not distinct_times.duplicated(["\0time", name]).any()})
    texts = []
    if any(copies.values()):
        texts.append(
            f"{_counted(copies, period)} are exact repeats of other rows, and count twice. "
            "That usually means that an export was appended twice: remove them."
        )
    if any(clashes.values()):
        columns = sorted(set.intersection(*apart))
        texts.append(
            f"{_counted(clashes, period)} repeat a site and time with other values"
            + (f", and differ in {listing(map(repr, columns))}. " if columns else ". ")
            + "Either several sites share a name (list more columns under `columns.site`), or the table is long, "
            "with a row per parameter (pivot it to a column for each), or the time lacks its hour. "
            "If the rows are different patients or items, all is well, and `columns.group` says so."
        )
    return [Note("rows", text) for text in texts]


def _counted(counts: dict[str, int], period: str) -> str:
    return f"{period}: {sum(counts.values()):,} rows of {listing((site for site in counts if counts[site]), 4)}"


def _clocks_may_go_back(time: pd.Series) -> np.ndarray:
    return ((time.dt.day_of_week == 6) & time.dt.hour.between(1, 3)).to_numpy()
