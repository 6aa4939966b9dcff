"""Predictions for a file, streamed: each row from the model that serves its site at its time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from drol.errors import ConfigError, DataError, listing, suggest
from drol.io.paths import replacing
from drol.io.pyfunc import PREDICTED
from drol.io.tables.files import PARQUET, DataFile
from drol.io.tables.reader import Piece, Reader, as_frame, late_labels
from drol.io.workspace import Workspace
from drol.maths import Array
from drol.method.records import COVERAGE
from drol.method.robust import RobustModel
from drol.names import key
from drol.operations.readings import GivenReadings
from drol.parallel import cores, serial_blas
from drol.project.history import Serving, Version
from drol.project.terms import quoted
from drol.rows.table import Table

_ADDED = pa.schema(
    {
        **dict.fromkeys(PREDICTED[:3], pa.float64()),
        PREDICTED[3]: pa.int64(),
        "model_period": pa.string(),
        "model_version": pa.int64(),
        "warning": pa.string(),
    }
)
_PLACEHOLDER = "a placeholder such as -999, read as a gap"
_FORMULA, _NUMBER = r"^[-+=@\t\r]", r"^[-+]([\d., ]*([eE][-+]?\d+)?)$"


@dataclass(frozen=True)
class _Route:
    """Rows of one piece that share a site and a model."""

    rows: Array
    version: Version | None = None
    warning: str | None = None


class Scorer:
    def __init__(self, workspace: Workspace, *, skip_unknown: bool = False, coverage: float = COVERAGE) -> None:
        self.coverage = coverage
        workspace.require_models()
        self.workspace, self.config, self.skip_unknown = workspace, workspace.config, skip_unknown
        self.rows: Counter[tuple[str, str, int]] = Counter()  # by site, label and version number
        self._counts: Counter[str] = Counter()
        self._unserved: dict[str, Serving] = {}
        self._has_target_rows = False
        self._serving, self._model = cache(workspace.serving), cache(workspace.store.robust_model)
        # Within a period, a site's model or its warnings can change only at these times.
        fits = [version.fit for serving in workspace.servings() for version in serving.standing]
        turns = {time for fit in fits for time in (fit.open_after, fit.stale_after(self.config.calendar))}
        self._turns = np.array(sorted(filter(None, turns)), "datetime64[s]")

    def write(self, files: list[DataFile], output: Path) -> list[str]:
        """Write every row with its prediction, whole or not at all. Returns what the user should know."""
        if output.suffix.lower() not in (*PARQUET, ".csv"):
            raise ConfigError(f"The output {output.name} must end in .parquet or .csv.")
        as_csv = output.suffix.lower() == ".csv"
        readers = [Reader(file, self.config, needs_time=False) for file in files]
        skipped, self._readings = late_labels(readers), GivenReadings(readers, self.config)
        readers = [reader for reader in readers if reader not in skipped]
        kept = self._kept_columns(readers, as_csv)
        renamed = {name: _free_name(name, kept.names) for name in kept.names if name in _ADDED.names}
        names = [renamed.get(name, name) for name in kept.names]
        names = _as_text(pa.array(names)).to_pylist() if as_csv else names
        header = pa.schema([*(field.with_name(name) for field, name in zip(kept, names, strict=True)), *_ADDED])
        open_writer = pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter
        with serial_blas(), replacing(output) as scratch, open_writer(str(scratch), header) as writer:
            for reader in readers:
                for columns in self._predict(reader, kept):
                    writer.write_table(pa.table(list(map(_as_text, columns)) if as_csv else columns, schema=header))
            self._refuse_unserved()
            if not self._has_target_rows:
                raise DataError(
                    f"{listing(file.name for file in files)} has no row of a target site, so nothing was predicted."
                )
        notes = [f"The input's column {old!r} is kept as {new!r}." for old, new in renamed.items()]
        notes += [f"{reader.file.name} holds only labels, so its rows are not in the output." for reader in skipped]
        return notes + [f"{count:,} {what}" for what, count in self._counts.items() if count]

    def _kept_columns(self, readers: list[Reader], as_csv: bool) -> pa.Schema:
        """The input's columns. Numeric features that were saved as text become numbers in Parquet."""
        schemas = []
        for reader in readers:
            declared = {*reader.categorical, *self.config.columns.categorical, self.config.columns.outcome}
            numbers = {
                reader.headers[name]
                for name in reader.text_columns
                if name not in declared and not self.config.rule(name).values
            }
            fields = [
                field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
                for field in reader.file.schema
            ]
            schemas.append(
                pa.schema(
                    f.with_type(pa.float64()) if f.name in numbers and not as_csv else f.with_nullable(True)
                    for f in fields
                )
            )
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"The columns cannot go in one table ({error}). Rename them, or predict file by file."
            ) from None

    def _predict(self, reader: Reader, kept: pa.Schema) -> Iterator[list[pa.Array]]:
        with reader.file.blamed():
            for piece in reader.pieces(columns=reader.file.schema.names):
                routes, size = list(self._route(piece, reader.lacks)), len(piece.raw)
                if self._unserved:
                    continue  # only to name every such site at once
                frame = as_frame(piece.raw.select(list(dict.fromkeys(reader.headers.values()))))
                frame.index += piece.first_row
                prediction, route_of = np.full((size, len(PREDICTED)), np.nan), np.empty(size, int)
                warnings = np.empty(size, object)
                cleaned: dict[str, pd.DataFrame] = {}
                for position, route in enumerate(routes):
                    route_of[route.rows], warnings[route.rows] = position, route.warning
                    if version := route.version:
                        model = self._model(version.mixture)
                        schema, late = model.mixture.schema, set(map(key, version.fit.late_features))
                        reader.require(name for name in schema.features if key(name) not in late)
                        if repr(schema) not in cleaned:
                            cleaned[repr(schema)] = reader.clean(frame, schema)
                        clean = cleaned[repr(schema)]
                        own = clean.take(route.rows) if routes[1:] else clean
                        prediction[route.rows], warnings[route.rows] = self._apply(
                            model, version, own, piece.time[route.rows], route.warning
                        )
                        self.rows[version.site, version.fit.label, version.number] += len(route.rows)
                yield [
                    *(self._column(reader, piece, frame, field) for field in kept),
                    *(
                        pa.array(column, from_pandas=True).cast(field.type)
                        for column, field in zip(prediction.T, _ADDED, strict=False)
                    ),
                    pa.array([r.version and r.version.fit.label for r in routes], pa.string()).take(route_of),
                    pa.array([r.version and r.version.number for r in routes], pa.int64()).take(route_of),
                    pa.array(warnings, pa.string()),
                ]

    def _column(self, reader: Reader, piece: Piece, frame: pd.DataFrame, field: pa.Field) -> pa.Array:
        if field.name not in piece.raw.column_names:
            return pa.nulls(len(piece.raw), field.type)
        name = next((name for name in reader.text_columns if reader.headers[name] == field.name), None)
        if name and pa.types.is_floating(field.type):
            return pa.array(reader.numbers(frame, name), from_pandas=True)
        return piece.raw[field.name].cast(field.type)

    def _apply(
        self, model: RobustModel, version: Version, clean: pd.DataFrame, time: Array, warning: str | None
    ) -> tuple[Array, Array]:
        """Predictions with their intervals, and warnings, for rows that all have a time or all have none."""
        schema = model.mixture.schema
        for name, column in clean.items():
            self._counts[f"rows lack {name!r}. Where training had no such gaps, its mean was used."] += (
                column.isna().sum()
            )
            rule = self.config.rule(str(name))
            if name not in schema.categorical and (rule.min, rule.max) != (None, None):
                beyond = (column < (-np.inf if rule.min is None else rule.min)) | (
                    column > (np.inf if rule.max is None else rule.max)
                )
                self._counts[f"values of {name!r} are outside the contract's range; check those rows."] += beyond.sum()
        rows, doubts = schema.table(clean), [warning] if warning else []
        if self.config.columns.time and not np.isnat(time[0]):
            rows = rows.at(time)
            model = self._readings.add_to(model, self.config.calendar.name(int(self.config.calendar.of(time[:1])[0])))
        elif model.calendar:
            doubts.append(f"the row has no time, so it got its mean over {version.fit.period}")
        span = self.config.calendar.seconds(version.fit.period)
        rows, placeholders = model.without_placeholders(rows)
        unfamiliar = model.unfamiliar(rows)
        warnings = self._row_warnings(rows, unfamiliar, placeholders, doubts)
        if model.mixture.miss_quantiles is None:
            self._counts[
                "rows have no interval, as their model is older than intervals. `drol backfill` refits it."
            ] += len(rows)
        predicted = model.predict_fully(rows, cores(self.config.model.n_jobs), span, self.coverage, unfamiliar)
        if model.mixture.link and self._readings.exist:
            self._counts["predictions had no source's reading at their time."] += np.sum(predicted.readings == 0)
        return predicted.columns, warnings

    def _row_warnings(self, rows: Table, unfamiliar: Array, placeholders: Array, doubts: list[str]) -> Array:
        """`doubts` hold for every row. Each row adds its own values that the fit never saw."""
        warnings = np.full(len(rows), "; ".join(doubts) or None, object)
        for position in np.flatnonzero((unfamiliar | placeholders).any(axis=0)):
            name = rows.features[position]
            new = "a category that the fit never saw" if name in rows.levels else "far beyond its fitted range"
            for fault, marked in ((new, unfamiliar[:, position]), (_PLACEHOLDER, placeholders[:, position])):
                warnings[marked] = [f"{f'{old}; ' if old else ''}{name!r} is {fault}" for old in warnings[marked]]
                self._counts[f"values of {name!r} are {fault}."] += int(marked.sum())
        in_doubt = len(rows) if doubts else int((unfamiliar | placeholders).any(axis=1).sum())
        self._counts["predictions are in doubt. The `warning` column says why."] += in_doubt
        return warnings

    def _route(self, piece: Piece, lacks: frozenset[str]) -> Iterator[_Route]:
        dated = ~np.isnat(piece.time)
        stretch = self.config.calendar.of(piece.time) * (len(self._turns) + 1) + self._turns.searchsorted(piece.time)
        alike = (np.where(dated, stretch, -1) + 1) * (len(piece.sites) + 1) + piece.site_codes + 1
        for rows in pd.Series(alike).groupby(alike).indices.values():
            code, time = piece.site_codes[rows[0]], piece.time[rows[0]].item()
            if code < 0 or self.config.is_source(piece.sites[code]):
                self._counts["rows of source sites, or with no site, have no prediction."] += len(rows)
                yield _Route(rows)
                continue
            serving = self._serving(piece.sites[code])
            if version := serving.model_at(time):
                self._has_target_rows = True
                yield _Route(rows, version, self._warn(serving, version, time, lacks, len(rows)))
            elif time is None and dated.any() and not serving.site.versions:  # a totals row
                self._counts["rows with no time and no model have no prediction."] += len(rows)
                yield _Route(rows)
            else:
                yield _Route(rows, None, self._leave_blank(serving, len(rows)))

    def _warn(
        self, serving: Serving, version: Version, time: datetime | None, lacks: frozenset[str], rows: int
    ) -> str | None:
        """Count what the user should know about these rows. Returns their `warning`."""
        if changes := version.fit.terms.changes(self.config.terms):
            cure = "`drol promote` accepts its refit" if serving.is_held_back else "`drol backfill` refits it"
            self._counts[f"rows got a model that was fitted before {quoted(changes)} changed. {cure}."] += rows
        if conflicts := serving.displaced(version, time):
            self._counts[
                f"rows got another period's model, as {quoted(conflicts)} changed since theirs was fitted. "
                "`drol backfill` refits it."
            ] += rows
        warnings = serving.warnings(version, time)
        warnings += [f"the file lacks {name!r}" for name in sorted(lacks) if key(name) in version.fit.terms.features]
        return "; ".join(warnings) or None

    def _leave_blank(self, serving: Serving, rows: int) -> str:
        site = serving.site
        if serving.stopped and (site.versions or site.retired):
            reason = f"the site is {serving.stopped}"
        else:
            reason = "the site has no model"
            if site.versions or not self.skip_unknown:
                self._unserved[key(site.name)] = serving
        self._has_target_rows = True
        self._counts[f"rows of {site.name} have no prediction: {reason}."] += rows
        return reason

    def _refuse_unserved(self) -> None:
        by_cause: dict[str, list[str]] = {}
        for _, serving in sorted(self._unserved.items()):
            by_cause.setdefault(serving.why_none, []).append(repr(serving.site.name))
        lines = [f"No model serves {listing(sites)}: {cause}." for cause, sites in by_cause.items()]
        if unknown := [serving.site.name for serving in self._unserved.values() if not serving.site.versions]:
            known = [site.name for site in self.workspace.history.sites.values()]
            lines.append(f"{suggest(unknown[0], known)} `--skip-unknown` leaves the rows of unknown sites blank.")
        if lines:
            raise DataError(" ".join(lines))


def _free_name(name: str, taken: list[str]) -> str:
    return _free_name(f"{name}_input", taken) if name in taken else name


def _as_text(column: pa.Array) -> pa.Array:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    is_formula = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
