"""One site's rows from however many files hold them: each once, and with the labels that came later."""

from dataclasses import replace

import numpy as np
import pandas as pd

from drol.errors import DataError
from drol.io.tables.site_rows import SiteRows
from drol.maths import Array
from drol.names import key
from drol.rows.schema import Schema


def join(parts: list[SiteRows], schema: Schema, *, is_source: bool) -> SiteRows:
    """Only a source keeps its groups."""
    late, parts = [part for part in parts if part.only_labels], [part for part in parts if not part.only_labels]
    if not is_source and not late:
        parts = [replace(part, group=None) for part in parts]
    rows = _stacked(parts, schema) if parts else late[0].take(np.zeros(len(late[0]), bool))
    if late:
        rows = _with_labels(rows, late, rows.clean.columns[-1])
    return rows if is_source else replace(rows, group=None)


def _stacked(parts: list[SiteRows], schema: Schema) -> SiteRows:
    first = parts[0]
    if len(parts) == 1:
        return first
    clean = pd.concat([part.clean.drop(columns=list(schema.categorical)) for part in parts], ignore_index=True)
    for name in schema.categorical:
        clean[name] = pd.api.types.union_categoricals([part.clean[name] for part in parts], sort_categories=True)
    groups = [part.group for part in parts]
    group = None if any(own is None for own in groups) else pd.concat(groups, ignore_index=True)
    origins = list(dict.fromkeys(part.files[0] for part in parts))
    time = None if first.time is None else np.concatenate([np.asarray(part.time) for part in parts])
    lacks = frozenset(name for part in parts for name in part.lacks)
    joined = SiteRows(first.site, clean[first.clean.columns], time, group, tuple(origins), lacks)
    if len(origins) == 1:
        return joined
    origin = np.repeat([origins.index(part.files[0]) for part in parts], list(map(len, parts)))
    return _without_redeliveries(joined, origin, schema)


def _with_labels(rows: SiteRows, late: list[SiteRows], outcome: str) -> SiteRows:
    """Matched by time, and by group where all the files have one. A late label replaces the row's own."""
    by_group = all(part.group is not None for part in (rows, *late))

    def identity(part: SiteRows) -> pd.DataFrame:
        group = part.group.map(key).to_numpy(object) if by_group and part.group is not None else ""
        return pd.DataFrame({"time": part.time, "group": group})

    given = pd.concat([identity(part).assign(label=part.clean[outcome].to_numpy()) for part in late])
    given, own = given.dropna(subset="label").drop_duplicates(), identity(rows)
    rows = replace(rows, files=tuple(dict.fromkeys([*rows.files, *(part.files[0] for part in late)])))
    found = own.merge(given.drop_duplicates(["time", "group"]), how="left")["label"].to_numpy()
    unclear = [*given["time"][given.duplicated(["time", "group"])], *own["time"][own.duplicated() & ~np.isnan(found)]]
    if unclear:
        raise DataError(
            f"{rows.origin}: {rows.site} has several rows or labels at {unclear[0]}, so its late labels cannot be "
            "matched. Keep one, or name a column that tells them apart, in both files, as `columns.group`."
        )
    before = rows.clean[outcome].to_numpy()
    labels = np.where(np.isnan(found), before, found)
    counts = {
        "match no row, and were not used": len(given) - np.sum(~np.isnan(found)),
        "replace other labels of the same rows": np.sum((labels != before) & ~np.isnan(before)),
    }
    notes = [f"{count} late labels of {rows.site} {what} ({rows.origin})." for what, count in counts.items() if count]
    return replace(rows, clean=rows.clean.assign(**{outcome: labels})).noting(*notes)


def _without_redeliveries(rows: SiteRows, origin: Array, schema: Schema) -> SiteRows:
    """A row that a later file repeats counts once, with its label if only one of the files has it."""
    marks = pd.DataFrame({"origin": origin, "time": 0 if rows.time is None else rows.time})
    if not marks.drop_duplicates().duplicated("time").any():
        return rows
    features = rows.clean[list(schema.features)]
    marks["features"] = pd.util.hash_pandas_object(features, index=False).to_numpy()
    marks["group"] = "" if rows.group is None else rows.group.astype("str").to_numpy()
    marks["outcome"] = rows.clean.drop(columns=list(schema.features)).iloc[:, 0].to_numpy()
    identity = ["time", "features", "group"]
    superseded = marks["outcome"].isna() & (
        marks["outcome"].notna().groupby([marks[name] for name in identity]).transform("any")
    )
    superseded &= marks.groupby(identity)["origin"].transform("nunique") > 1
    marks["copy"] = marks.groupby([*identity, "outcome", "origin"], dropna=False).cumcount()
    repeated = (marks.duplicated([*identity, "outcome", "copy"]) | superseded).to_numpy()
    if rows.time is None and repeated.sum() < np.bincount(origin).min():
        return rows  # with no time, rows may well be alike: only a whole file's worth of them is a second delivery
    files, notes = rows.origin, []
    if repeated.any():
        notes.append(f"{repeated.sum()} rows of {rows.site} are in more than one of {files} and were counted once.")
    kept = marks[~repeated]
    clashes = kept.duplicated("time").sum()
    if clashes and rows.time is not None and not marks.duplicated(["origin", "time"]).any():
        notes.append(
            f"{clashes} times of {rows.site} have different rows in {files}, and all were used. "
            "If one file corrects another, remove the old one."
        )
    return rows.take(~repeated).noting(*notes)
