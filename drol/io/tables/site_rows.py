"""One site's rows, gathered from however many files hold them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from drol.errors import DataError, listing
from drol.io.tables.files import DataFile
from drol.maths import Array
from drol.method.notes import Note
from drol.rows.schema import Schema
from drol.rows.table import Table


@dataclass(frozen=True)
class SiteRows:
    """One site's rows, cleaned but not yet checked against the contract."""

    site: str
    clean: pd.DataFrame  # the features and the outcome
    time: Array | None
    group: pd.Series | None
    files: tuple[DataFile, ...]
    lacks: frozenset[str] = frozenset()  # features that some of the files predate
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.clean)

    @property
    def origin(self) -> str:
        return listing((file.name for file in self.files), most=4)

    def table(self, schema: Schema, outcome: str) -> Table:
        seconds = None if self.time is None else self.time.astype(np.int64)
        try:
            return schema.table(self.clean, self.clean[outcome].to_numpy(), seconds, self.group)
        except DataError as error:
            raise DataError(f"Site {self.site!r} in {self.origin}: {error}") from None

    def take(self, rows: Array) -> "SiteRows":
        group = None if self.group is None else self.group[rows]
        return replace(self, clean=self.clean[rows], time=None if self.time is None else self.time[rows], group=group)


def join(parts: list[SiteRows], schema: Schema) -> SiteRows:
    """One site's parts as one, counting once any row that several files hold."""
    first = parts[0]
    if len(parts) == 1:
        return first
    clean = pd.concat([part.clean.drop(columns=list(schema.categorical)) for part in parts], ignore_index=True)
    for name in schema.categorical:
        clean[name] = pd.api.types.union_categoricals([part.clean[name] for part in parts], sort_categories=True)
    group = None if first.group is None else pd.concat([part.group for part in parts], ignore_index=True)
    origins = list(dict.fromkeys(part.files[0] for part in parts))
    time = None if first.time is None else np.concatenate([np.asarray(part.time) for part in parts])
    lacks = frozenset(name for part in parts for name in part.lacks)
    joined = SiteRows(first.site, clean, time, group, tuple(origins), lacks)
    if len(origins) == 1:
        return joined
    origin = np.repeat([origins.index(part.files[0]) for part in parts], list(map(len, parts)))
    return _without_redeliveries(joined, origin, schema)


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
    return replace(rows.take(~repeated), notes=tuple(Note("rows", text, rows.site) for text in notes))
