"""The one way in for tables: a Parquet or CSV file, read in pieces."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from drol.errors import DataError
from drol.io.paths import content_hash, resolve
from drol.io.tables.delimited import as_parquet_file
from drol.names import key

PARQUET = (".parquet", ".pq", ".parq")
SPREADSHEETS = (".xlsx", ".xls", ".ods")
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".xz")
_BATCH_ROWS = 262_144


@dataclass(frozen=True)
class Onboarded:
    """What a copy of some sites' rows remembers of their file. Alone, those rows might leave a format open."""

    origin: str = "a file"
    decimal: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, parquet: bytes) -> "Onboarded":
        return cls(**json.loads((pq.read_schema(pa.BufferReader(parquet)).metadata or {}).get(b"drol", "{}")))


@dataclass(frozen=True)
class DataFile:
    location: str
    stamp: tuple[int, int | None]  # size and modification time, so that caches notice a change
    encoding: str | None = None
    onboarded: Onboarded | None = None
    added: tuple[tuple[str, str], ...] = ()  # further columns, each with one value

    @property
    def name(self) -> str:
        """The file's name, with its hive partitions."""
        *folders, name = PurePosixPath(self.location).parts
        if self.onboarded:
            return f"{folders[-1]}/{name} (the store's copy of {self.onboarded.origin})"
        return "/".join([*(folder for folder in folders if "=" in folder), name])

    @cached_property
    def content(self) -> str:
        """A hash. Unlike the stamp, it cannot miss a change, and survives a copy."""
        with self.blamed():
            return content_hash(self.location)

    @property
    def is_parquet(self) -> bool:
        return self.location.lower().endswith(PARQUET)

    @property
    def is_empty_part(self) -> bool:
        """Warehouses write a sound file for a partition with no rows. A bare header is more often a failed export."""
        if not (self.is_parquet or PurePosixPath(self.location).name.startswith("part-")):
            return False
        with self.blamed():
            return not _footer(self)[1]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this file's name on whatever goes wrong with it."""
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.name}: {error}") from None
        except (pa.ArrowException, OSError, MemoryError) as error:
            is_cut = any(sign in str(error) for sign in ("magic bytes", "Truncated", "smaller than"))
            cause = "; it may be truncated. Deliver it again." if is_cut else "."
            raise DataError(f"{self.name} cannot be read{cause} ({str(error) or 'out of memory'})") from None

    @property
    def schema(self) -> pa.Schema:
        stored = _footer(self)[0]
        return pa.schema([*stored, *((name, pa.string()) for name in self._constants(stored))])

    def batches(
        self, columns: Sequence[str] | None = None, groups: Iterable[int] | None = None
    ) -> Iterator[tuple[int, int, pa.Table]]:
        """(row group, number of the first row, rows) for pieces of the file, in order."""
        wanted = self.schema.names if columns is None else list(dict.fromkeys(columns))
        chosen, schema = None if groups is None else set(groups), _footer(self)[0]
        kinds, constants = dict(zip(schema.names, schema.types, strict=True)), self._constants(schema)
        stored, added = [name for name in wanted if name in kinds], [name for name in constants if name in wanted]
        with _open(self) as parquet:
            first = 0
            for group in range(parquet.num_row_groups):
                if chosen is None or group in chosen:
                    start = first
                    for batch in parquet.iter_batches(_BATCH_ROWS, [group], stored):
                        names, size = batch.schema.names, len(batch)
                        arrays = [array.cast(kinds[name]) for name, array in zip(names, batch.columns, strict=True)]
                        arrays += [pa.repeat(pa.scalar(constants[name], pa.string()), size) for name in added]
                        yield group, start, pa.table(arrays, [*names, *added])
                        start += size
                first += parquet.metadata.row_group(group).num_rows

    def _constants(self, stored: pa.Schema) -> dict[str, str | None]:
        """The hive partitions and the `added` columns that the file itself lacks."""
        folders = (unquote(folder).partition("=") for folder in PurePosixPath(self.location).parts[:-1])
        pairs, present = (
            [*((n, value) for n, found, value in folders if found), *self.added],
            set(map(key, stored.names)),
        )
        return {
            n: None if value == "__HIVE_DEFAULT_PARTITION__" else value for n, value in pairs if key(n) not in present
        }


def as_parquet(table: pa.Table, onboarded: Onboarded) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({"drol": json.dumps(asdict(onboarded))}), buffer)
    return bytes(buffer.getvalue())


@cache
def _footer(file: DataFile) -> tuple[pa.Schema, int]:
    """The columns, in types that Arrow can compute with, and the number of rows."""
    with _open(file) as parquet:
        instants = {column.path for column in parquet.schema if column.physical_type == "INT96"}  # Spark's are in UTC
        fields = []
        for field in parquet.schema_arrow:
            if field.name in instants:
                field = field.with_type(pa.timestamp("us", "UTC"))
            fields.append(field.with_type(pa.string()) if pa.types.is_string_view(field.type) else field)
        return pa.schema(fields), parquet.metadata.num_rows


@contextmanager
def _open(file: DataFile) -> Iterator[pq.ParquetFile]:
    if not file.stamp[0]:
        raise DataError("the file is empty. Deliver it again, or remove it.")
    if file.location.lower().endswith(SPREADSHEETS):
        raise DataError("spreadsheets are not read. Save the sheet as CSV, and move this file away.")
    if file.location.lower().endswith(_ARCHIVES):
        raise DataError("this is an archive. Unpack it, and name the tables that it holds.")
    location = file.location if file.is_parquet else str(as_parquet_file(file.location, file.stamp, file.encoding))
    system, path = resolve(location)
    with system.open_input_file(path) as source:
        yield pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
