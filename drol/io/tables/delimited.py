"""CSV and its kin, turned into a temporary Parquet file. Every cell stays text: `drol.rows` gives it meaning."""

import io
import re
from functools import cache
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from drol import limits
from drol.errors import DataError
from drol.io import scratch
from drol.io.paths import resolve

_HEADER_WITHIN = 20  # rows
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")


@cache
def as_parquet_file(location: str, stamp: object, encoding: str | None) -> Path:
    """`stamp` changes with the file's content."""
    import duckdb

    folder = scratch.new_folder()
    _write_lines(_text(location, encoding), folder / "text")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            cells = database.read_csv(str(folder / "text"), header=False, all_varchar=True, quotechar='"', comment="")
            _write_below_header(cells.to_arrow_reader(65_536), folder / "table.parquet")
    except (duckdb.Error, pa.ArrowInvalid, OSError) as error:
        if isinstance(error, OSError) and "CSV" not in str(error):
            raise
        line = re.search(r"Line: (\d+)", str(error))
        raise _misshapen(f", first near line {line[1]}" if line else "") from None
    finally:
        (folder / "text").unlink()
    return folder / "table.parquet"


def _text(location: str, encoding: str | None) -> str:
    from bs4.dammit import UnicodeDammit

    (system, path), content = resolve(location), io.BytesIO()
    with system.open_input_stream(path) as source:
        while content.write(source.read(2**24)):
            if content.tell() > limits.MAX_CSV_BYTES:
                raise DataError(
                    f"it holds more text than the limit of {limits.MAX_CSV_BYTES:,} bytes. Split it, or save it as "
                    "Parquet, which has no limit."
                )
    try:
        if encoding:
            return content.getvalue().decode(encoding)
        # A byte order mark decides; otherwise the first of these that fits every byte.
        return UnicodeDammit(content.getvalue(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except (UnicodeError, LookupError):
        raise DataError(f"this is no text in {encoding}. Check `formats.encoding`.") from None


def _write_lines(text: str, path: Path) -> None:
    lines = (line for found in _LINE.finditer(text) if (line := found[0].rstrip("\r\n")).strip())
    with path.open("w", encoding="utf-8") as file:
        if text.startswith('"TOA5"'):  # a logger's file: its make, the names, their units, how each was worked out
            next(lines), file.write(f"{next(lines, '')}\n"), next(lines, None), next(lines, None)
        file.writelines(f"{line}\n" for line in lines)


def _write_below_header(cells: pa.RecordBatchReader, path: Path) -> None:
    """The header is the first of the fullest rows, so a title above it does no harm."""
    first = next(iter(cells), None)
    if first is None or first.num_columns < 2:
        raise _misshapen("")
    top = [list(row.values()) for row in first.slice(0, _HEADER_WITHIN).to_pylist()]
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in top]
    header = next(position for position, count in enumerate(filled) if count >= 0.7 * max(filled) - 0.5)
    names = [(cell or "").strip("\ufeff ") or f"unnamed {position + 1}" for position, cell in enumerate(top[header])]
    with pq.ParquetWriter(path, pa.schema([(name, pa.string()) for name in names])) as writer:
        for batch in chain([first.slice(header + 1)], cells):
            writer.write_batch(batch.rename_columns(names))


def _misshapen(where: str) -> DataError:
    return DataError(
        f"this is no table, or its rows differ in length{where}. Check that it was saved whole, with one table in it, "
        "and that `formats.encoding` names any encoding but UTF-8 or Windows-1252."
    )
