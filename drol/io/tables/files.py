"""The one way in for tables: finds Parquet and CSV files and reads them in pieces."""

import glob
import io
import json
import logging
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from drol.errors import DataError
from drol.io.paths import resolve
from drol.names import key

log = logging.getLogger(__name__)

PARQUET = (".parquet", ".pq", ".parq")
_TEXT = (".csv", ".tsv", ".csv.gz")
_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BATCH_ROWS = 262_144
_HEADER_WITHIN = 20  # rows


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

    @property
    def name(self) -> str:
        """The file's name, with its hive partitions."""
        *folders, name = PurePosixPath(self.location).parts
        if self.onboarded:
            return f"{folders[-1]}/{name} (the store's copy of {self.onboarded.origin})"
        return "/".join([*(folder for folder in folders if "=" in folder), name])

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this file's name on whatever goes wrong with it."""
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.name}: {error}") from None
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.name} cannot be read; it may be truncated. Deliver it again. ({error})") from None

    @property
    def schema(self) -> pa.Schema:
        return _schema(self)

    def batches(
        self, columns: Sequence[str] | None = None, groups: Iterable[int] | None = None
    ) -> Iterator[tuple[int, int, pa.Table]]:
        """(row group, number of the first row, rows) for pieces of the file, in order."""
        wanted = self.schema.names if columns is None else list(dict.fromkeys(columns))
        chosen = None if groups is None else set(groups)
        with _open(self) as parquet:
            stored = [name for name in wanted if name in parquet.schema_arrow.names]
            first = 0
            for group in range(parquet.num_row_groups):
                if chosen is None or group in chosen:
                    start = first
                    for batch in parquet.iter_batches(_BATCH_ROWS, [group], stored):
                        table = pa.Table.from_batches([batch]).replace_schema_metadata()
                        for name, value in self._partitions().items():
                            if name in wanted and name not in stored:
                                table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                        yield group, start, table
                        start += len(batch)
                first += parquet.metadata.row_group(group).num_rows

    def _partitions(self) -> dict[str, str | None]:
        pairs = (unquote(folder).partition("=") for folder in PurePosixPath(self.location).parts[:-1])
        return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, found, value in pairs if found}


def find_files(locations: Sequence[str], encoding: str | None = None, skip: str | None = None) -> list[DataFile]:
    """The tables at each absolute file, folder, glob or s3:// address, less any under the folder `skip`."""
    files: dict[str, DataFile] = {}
    for location in locations:
        prefix = "s3://" if location.startswith("s3://") else ""
        try:
            found = [info for info in _list(location) if not (skip and f"{prefix}{info.path}".startswith(f"{skip}/"))]
        except OSError as error:
            raise DataError(f"{location} cannot be listed: {error}") from None
        if not found:
            raise DataError(f"There is no Parquet or CSV file at {location}.")
        for info in sorted(found, key=lambda info: info.path):
            file = DataFile(prefix + info.path, (info.size, info.mtime_ns), encoding)
            if file.location in files:
                log.warning("%s is matched twice and is read once.", file.name)
            files[file.location] = file
    return list(files.values())


def as_parquet(table: pa.Table, onboarded: Onboarded) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({"drol": json.dumps(asdict(onboarded))}), buffer)
    return bytes(buffer.getvalue())


def _list(location: str) -> Iterator[fs.FileInfo]:
    system, path = resolve(location)
    info = system.get_file_info(path)
    if info.type == fs.FileType.File:
        yield info
    elif info.type == fs.FileType.Directory:
        for entry in system.get_file_info(fs.FileSelector(path, recursive=True)):
            parts = PurePosixPath(entry.path).relative_to(path).parts
            hidden = any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)
            if entry.is_file and not hidden and entry.path.lower().endswith(PARQUET + _TEXT + _SPREADSHEETS):
                yield entry
    elif isinstance(system, fs.LocalFileSystem):
        for match in glob.glob(path, recursive=True):
            yield from _list(match) if Path(match).exists() else ()
    elif glob.has_magic(path):
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        entries = system.get_file_info(fs.FileSelector(root, recursive=True))
        yield from (entry for entry in entries if entry.is_file and fnmatchcase(entry.path, path.replace("**/", "*")))


@cache
def _schema(file: DataFile) -> pa.Schema:
    with _open(file) as parquet:
        schema = parquet.schema_arrow.remove_metadata()
    present = set(map(key, schema.names))
    return pa.schema([*schema, *((name, pa.string()) for name in file._partitions() if key(name) not in present)])


@contextmanager
def _open(file: DataFile) -> Iterator[pq.ParquetFile]:
    if not file.stamp[0]:
        raise DataError("the file is empty. Deliver it again, or remove it.")
    if file.location.lower().endswith(_SPREADSHEETS):
        raise DataError("spreadsheets are not read. Save the sheet as CSV, and move this file away.")
    system, path = resolve(file.location if file.location.lower().endswith(PARQUET) else str(_csv_as_parquet(file)))
    with system.open_input_file(path) as source:
        yield pq.ParquetFile(source)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="drol-")


@cache
def _csv_as_parquet(file: DataFile) -> Path:
    """Every cell stays text here: `drol.rows.values` and `drol.rows.times` give it meaning, as they do for Parquet."""
    import charset_normalizer
    import duckdb

    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    system, path = resolve(file.location)
    encoding = file.encoding
    try:
        with system.open_input_stream(path) as source:
            content = source.read()
        guess = None if encoding else charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
        encoding = encoding or (guess.encoding if guess else "utf_8")
        with (folder / "text").open("w", encoding="utf-8") as text:
            text.writelines(filter(str.strip, io.TextIOWrapper(io.BytesIO(content), encoding)))
        del content, guess
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            cells = database.read_csv(str(folder / "text"), header=False, all_varchar=True, quotechar='"', comment="")
            _write_below_header(cells.to_arrow_reader(65_536), folder / "table.parquet")
    except (UnicodeError, LookupError):
        raise DataError(f"this is no table, or not text in {encoding}. Set `formats: {{encoding: ...}}`.") from None
    except duckdb.Error as error:
        detail = " ".join(str(error).replace(str(folder / "text"), file.name).split("Possible")[0].split())[:300]
        raise DataError(f"this is no regular table; it may be truncated. Deliver it again. ({detail})") from None
    (folder / "text").unlink()
    return folder / "table.parquet"


def _write_below_header(cells: pa.RecordBatchReader, path: Path) -> None:
    """The header is the first of the fullest rows, so a title above it does no harm."""
    first = next(iter(cells), None)
    if first is None or first.num_columns < 2:
        raise DataError("this is no table, or its rows differ in length. Check that it was saved whole.")
    top = [list(row.values()) for row in first.slice(0, _HEADER_WITHIN).to_pylist()]
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in top]
    header = next(position for position, count in enumerate(filled) if count >= 0.7 * max(filled) - 0.5)
    names = [(cell or "").strip("\ufeff ") or f"unnamed {position + 1}" for position, cell in enumerate(top[header])]
    with pq.ParquetWriter(path, pa.schema([(name, pa.string()) for name in names])) as writer:
        for batch in chain([first.slice(header + 1)], cells):
            writer.write_batch(batch.rename_columns(names))
