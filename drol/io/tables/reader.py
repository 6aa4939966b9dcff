"""Gives one file's rows their meaning under a config: site, local time, clean features and outcome."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from drol.io.tables.files import DataFile, Onboarded, as_parquet
from drol.io.tables.site_rows import SiteRows
from drol.io.tables.sites import locate_site, with_site
from drol.maths import Array
from drol.names import key
from drol.project.config import Config
from drol.rows.schema import Schema, find_categorical, locate
from drol.rows.sites import read_sites
from drol.rows.time_text import find_date_order
from drol.rows.times import read_clock
from drol.rows.values import find_decimal_mark


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a file."""

    group: int
    first_row: int
    raw: pa.Table
    sites: list[str]  # as spelled
    site_codes: Array  # positions in `sites`; -1 where blank
    time: Array  # local, NaT where blank; one instant for all where the config names no time

    def placed(self, before: datetime | None = None) -> Array:
        """Whether each row has both a site and a time, and that time is `before` the given one."""
        dated = ~np.isnat(self.time) if before is None else self.time < np.datetime64(before)
        return (self.site_codes >= 0) & dated

    def frame(self, rows: Array | None = None) -> pd.DataFrame:
        """The chosen positions, indexed by their row number in the file."""
        whole = rows is None or len(rows) == len(self.raw)
        frame = as_frame(self.raw if whole else self.raw.take(rows))
        frame.index = self.first_row + (frame.index if whole else pd.Index(rows))
        return frame


class Reader:
    def __init__(self, file: DataFile, config: Config, *, needs_time: bool = True) -> None:
        columns = config.columns
        with file.blamed():
            self.file, self.config = with_site(file, columns), config
            headers = self.file.schema.names
            present = set(map(key, headers))
            self.has_outcome = key(columns.outcome) in present
            self.time = columns.time if needs_time or present >= set(map(key, columns.time)) else ()
            self.lacks = frozenset(name for name in columns.features if key(name) not in present)
            wanted = [*self.time, *(name for name in columns.features if name not in self.lacks)]
            wanted += [columns.outcome] if self.has_outcome else []
            wanted += [columns.group] if columns.group and key(columns.group) in present else []
            positions = locate_site(headers, columns) | locate(headers, wanted)
            self.headers = {name: headers[position] for name, position in positions.items()}
        self._site = [self.headers[name] for name in columns.site_columns]
        self._no_numbers = {name: config.rule(name).no_numbers for name in config.measured}

    @property
    def only_labels(self) -> bool:
        """Whether it gives outcomes for rows that other files hold."""
        columns = self.config.columns
        return (
            self.has_outcome
            and bool(self.time)
            and self.lacks >= {*columns.features} - {*self.time, *columns.site_columns}
        )

    def require(self, features: Iterable[str]) -> None:
        """Refuse the file if it lacks one of these. Any other feature that it lacks is read as gaps."""
        locate(self.file.schema.names, features)

    @cached_property
    def text_columns(self) -> dict[str, pd.Series]:
        """The start of each measured column that is not stored as numbers."""
        names = [name for name in self.config.measured if name in self.headers]
        names = [name for name in names if not _is_number(self.file.schema.field(self.headers[name]).type)]
        for _, _, head in self.file.batches([self.headers[name] for name in names]) if names else ():
            return {name: head[self.headers[name]].to_pandas() for name in names}
        return {}

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        with self.file.blamed():
            texts = {name: text for name, text in self.text_columns.items() if name != self.config.columns.outcome}
            return find_categorical({name: text[~text.isin(self._no_numbers[name])] for name, text in texts.items()})

    def pieces(self, groups: Iterable[int] | None = None, *, columns: list[str] | None = None) -> Iterator[Piece]:
        """Pieces with the config's columns, or with the raw `columns` given."""
        times = [self.headers[name] for name in self.time]
        wanted = list(self.headers.values()) if columns is None else [*columns, *self._site, *times]
        for group, first_row, raw in self.file.batches(wanted, groups):
            codes, sites = read_sites(as_frame(raw.select(self._site)))
            index = pd.RangeIndex(first_row, first_row + len(raw))
            parts = [part.set_axis(index) for _, part in as_frame(raw.select(times)).items()]
            if parts:
                time = read_clock(parts, self.config.timezone, self.date_order, self.config.formats.time).to_numpy()
            else:
                time = np.full(len(raw), "NaT" if self.config.columns.time else 0, "datetime64[s]")
            yield Piece(group, first_row, raw, sites, codes, time)

    def clean(self, frame: pd.DataFrame, schema: Schema, *, with_outcome: bool = False) -> pd.DataFrame:
        outcome = self.config.columns.outcome
        schema = replace(schema, decimal=self._decimal)
        frame = frame.assign(**dict.fromkeys(self.lacks, np.nan))
        clean = schema.clean(frame, outcome if with_outcome and self.has_outcome else None)
        return clean.assign(**{outcome: np.nan}) if with_outcome and not self.has_outcome else clean

    def site_rows(self, piece: Piece, wanted: Array, sites: Mapping[str, str], schema: Schema) -> Iterator[SiteRows]:
        """The `wanted` rows of each of `sites`, whose names are given by key. No other row is cleaned."""
        names = list(sites.values())
        position = {site: index for index, site in enumerate(sites)}
        owner = np.array([*(position.get(key(site), -1) for site in piece.sites), -1])[piece.site_codes]
        if not len(rows := np.flatnonzero(wanted & (owner >= 0))):
            return
        frame, group_header = piece.frame(rows), self.headers.get(self.config.columns.group or "")
        clean = self.clean(frame, schema, with_outcome=True)
        for index, own in pd.Series(rows).groupby(owner[rows]).indices.items():
            group = frame[group_header].take(own) if group_header else None
            own_rows = clean if len(own) == len(clean) else clean.take(own)
            time = piece.time[rows[own]] if self.config.columns.time else None
            yield SiteRows(names[index], own_rows, time, group, (self.file,), self.lacks, (), self.only_labels)

    def sites(self) -> set[str]:
        return {site for _, _, raw in self.file.batches(self._site) for site in read_sites(as_frame(raw))[1]}

    def copy_of(self, sites: Iterable[str]) -> bytes | None:
        """The rows of `sites` as they were saved, with the formats that the whole file settled. None if it has none."""
        wanted, parts = set(map(key, sites)), []
        for piece in self.pieces(columns=self.file.schema.names):
            codes = [code for code, site in enumerate(piece.sites) if key(site) in wanted]
            parts.append(piece.raw.filter(np.isin(piece.site_codes, codes)))
        rows, order = pa.concat_tables(parts), self.date_order if self.time else None
        return as_parquet(rows, Onboarded(self.file.name, self._decimal, order)) if len(rows) else None

    def numbers(self, frame: pd.DataFrame, name: str) -> Array:
        rule = self.config.rule(name)
        schema = Schema((name,), missing_values={name: rule.missing_values}, codes={name: rule.codes})
        return self.clean(frame, schema)[name].to_numpy()

    @cached_property
    def _decimal(self) -> str | None:
        """Settled once per file, by all its numbers together."""
        if known := (self.file.onboarded and self.file.onboarded.decimal) or self.config.formats.decimal:
            return known
        declared = set(map(key, (*self.categorical, *self.config.columns.categorical)))
        numbers = {name: text for name, text in self.text_columns.items() if key(name) not in declared}
        return find_decimal_mark(numbers, self._no_numbers)

    @cached_property
    def date_order(self) -> str | None:
        """Settled once from the whole column, because one piece alone may be ambiguous."""
        header = self.headers[self.time[0]]
        kind = self.file.schema.field(header).type
        known = (self.file.onboarded and self.file.onboarded.date_order) or self.config.formats.date_order
        if known or self.config.formats.time or _is_number(kind) or pa.types.is_temporal(kind):
            return known
        distinct = [pc.unique(raw[header]).to_pandas() for _, _, raw in self.file.batches([header])]
        return find_date_order(pd.concat(distinct, ignore_index=True).drop_duplicates())


def late_labels(readers: Sequence[Reader]) -> list[Reader]:
    """Those that give only labels. If all do, their features are missing, and reading them says so."""
    found = [reader for reader in readers if reader.only_labels]
    return found if len(found) < len(readers) else []


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Decimals become floats by way of their digits, so that they equal the same numbers in any other file."""
    for position, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            kind = pa.int64() if field.type.scale == 0 and field.type.precision <= 18 else pa.float64()
            table = table.set_column(position, field.name, table[position].cast(pa.string()).cast(kind))
    return table.to_pandas(split_blocks=True)


def _is_number(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)
