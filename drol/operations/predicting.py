"""Predictions for a file, streamed: each row from its own period's model, else from its site's champion."""

from collections import Counter
from collections.abc import Iterator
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
from drol.io.store import Store
from drol.io.tables.files import PARQUET, DataFile
from drol.io.tables.reader import Piece, Reader
from drol.maths import Array
from drol.method.records import RobustModel
from drol.names import key
from drol.parallel import cores, serial_blas
from drol.project.config import Config
from drol.project.ledger import Served

_ADDED = pa.schema({"prediction": pa.float64(), "model_period": pa.string(), "model_version": pa.int64()})
_NO_PERIOD = -1
_FORMULA = r"^([=@\t\r]|[-+].*[^-+\d.,eE ])"


class Scorer:
    def __init__(self, config: Config) -> None:
        self.config, self.store = config, Store.of(config)
        self.serving = self.store.serving()
        self.rows: Counter[Served] = Counter()
        self._counts: Counter[str] = Counter()
        self._build, self._model = cache(self.store.build), cache(self.store.robust_model)

    def write(self, files: list[DataFile], output: Path) -> list[str]:
        """Write every row with its prediction, whole or not at all. Returns what the user should know."""
        if output.suffix.lower() not in (*PARQUET, ".csv"):
            raise ConfigError(f"The output {output.name} must end in .parquet or .csv.")
        as_csv = output.suffix.lower() == ".csv"
        readers = [Reader(file, self.config, needs_time=False) for file in files]
        schema = pa.schema([*self._kept_columns(readers, as_csv), *_ADDED])
        open_writer = pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter
        header = (
            pa.schema(field.with_name(_as_text(pa.array([field.name]))[0].as_py()) for field in schema)
            if as_csv
            else schema
        )
        with serial_blas(), replacing(output) as scratch, open_writer(str(scratch), header) as writer:
            for reader in readers:
                for table in self._predict(reader, schema):
                    columns = [_as_text(column) if as_csv else column for column in table.columns]
                    writer.write_table(pa.table(columns, schema=header))
            if not self.rows:
                raise DataError(
                    f"{listing(file.name for file in files)} has no row of a target site, so nothing was predicted."
                )
        return [what.replace("{}", f"{count:,}", 1) for what, count in self._counts.items() if count]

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
            fields = [field for field in reader.file.schema if key(field.name) not in _ADDED.names]
            fields = [
                field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
                for field in fields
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

    def _predict(self, reader: Reader, schema: pa.Schema) -> Iterator[pa.Table]:
        with reader.file.blamed():
            for piece in reader.pieces(columns=reader.file.schema.names):
                size = len(piece.raw)
                prediction, choice = np.full(size, np.nan), np.full(size, -1)
                chosen: list[Served] = []
                frame = piece.raw.select(list(dict.fromkeys(reader.headers.values()))).to_pandas(split_blocks=True)
                frame.index += piece.first_row
                cleaned: dict[str, pd.DataFrame] = {}
                for served, rows in self._route(piece):
                    model = self._model(served.mixture)
                    kind = repr(model.mixture.schema)
                    clean = cleaned[kind] = (
                        cleaned[kind] if kind in cleaned else reader.clean(frame, model.mixture.schema)
                    )
                    prediction[rows] = self._apply(model, clean if len(rows) == size else clean.take(rows))
                    choice[rows] = len(chosen)
                    chosen.append(served)
                    self.rows[served] += len(rows)
                picks = pa.array(choice, mask=choice < 0)
                added = {
                    "prediction": pa.array(prediction, mask=choice < 0),
                    "model_period": pa.array([served.label for served in chosen], pa.string()).take(picks),
                    "model_version": pa.array([served.version for served in chosen], pa.int64()).take(picks),
                }
                yield pa.table(
                    [added[f.name] if f.name in added else self._column(reader, piece, frame, f) for f in schema],
                    schema=schema,
                )

    def _column(self, reader: Reader, piece: Piece, frame: pd.DataFrame, field: pa.Field) -> pa.Array:
        if field.name not in piece.raw.column_names:
            return pa.nulls(len(piece.raw), field.type)
        name = next((name for name in reader.text_columns if reader.headers[name] == field.name), None)
        if name and pa.types.is_floating(field.type):
            return pa.array(reader.numbers(frame, name), from_pandas=True)
        return piece.raw[field.name].cast(field.type)

    def _apply(self, model: RobustModel, clean: pd.DataFrame) -> Array:
        schema = model.mixture.schema
        for name, column in clean.items():
            self._counts[f"{{}} rows lack {name!r}. Where training had no such gaps, its mean was used."] += (
                column.isna().sum()
            )
            rule = self.config.rule(str(name))
            if name not in schema.categorical and (rule.min, rule.max) != (None, None):
                beyond = (column < (-np.inf if rule.min is None else rule.min)) | (
                    column > (np.inf if rule.max is None else rule.max)
                )
                self._counts[f"{{}} values of {name!r} are outside the contract's range; check those rows."] += (
                    beyond.sum()
                )
        return schema.to_own_units(model.predict_table(schema.table(clean), cores(self.config.model.n_jobs)))

    def _route(self, piece: Piece) -> Iterator[tuple[Served, Array]]:
        dated = ~np.isnat(piece.time)
        periods = np.where(dated | (self.config.period == "all"), self.config.calendar.of(piece.time), _NO_PERIOD)
        groups = pd.Series(periods).groupby((periods + 1) * (len(piece.sites) + 1) + piece.site_codes + 1).indices
        for rows in groups.values():
            code, period = piece.site_codes[rows[0]], int(periods[rows[0]])
            if code < 0 or self.config.is_source(piece.sites[code]):
                self._counts["{} rows of source sites, or with no site, have no prediction."] += len(rows)
                continue
            site = piece.sites[code]
            build = None if period == _NO_PERIOD else self._build(self.config.calendar.name(period))
            target, champion = build and build.target(site), self.serving.champion(site)
            if build and target:
                # A model fitted on the start of a period knows less about the rest than the champion does.
                later = (
                    piece.time[rows] > np.datetime64(build.open_after)
                    if build.open_after and champion
                    else np.zeros(len(rows), bool)
                )
                if not later.all():
                    yield build.served(target), rows[~later]
                rows = rows[later]
            if not len(rows):
                continue
            if champion:
                yield champion, rows
            elif dated.any() and not dated[rows].any():  # a totals row
                self._counts["{} rows with no time and no model have no prediction."] += len(rows)
            else:
                self._no_model(site, len(rows))

    def _no_model(self, site: str, rows: int) -> None:
        known = sorted({target.site for build in self.store.builds(self.config) for target in build.targets})
        if not known:
            raise DataError("no model has been fitted yet. Run `drol run` first.")
        if key(site) in map(key, known):
            raise DataError(
                f"{rows} rows of {site!r} are in a period without a model, and the site has no champion. "
                "Fit that period with `drol run --period`, or accept the candidate with `drol promote`."
            )
        raise DataError(f"site {site!r} has no model. Add it with `drol onboard`. {suggest(site, known)}")


def _as_text(column: pa.Array) -> pa.Array:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
