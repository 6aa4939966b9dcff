"""Which files a location means, on a disk or S3 alike, and which of those there are passed over."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import PurePosixPath

from pyarrow import fs

from drol.errors import DataError, listing
from drol.io.paths import resolve
from drol.io.scratch import clear_abandoned
from drol.io.tables.files import PARQUET, SPREADSHEETS, DataFile
from drol.project.config import Config

_TABLES = (*PARQUET, ".csv", ".tsv", ".csv.gz", *SPREADSHEETS)
# These keep deleted and replaced rows in their Parquet files. Only the log says which files count.
_TABLE_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}


@dataclass(frozen=True)
class Found:
    files: list[DataFile]
    notes: list[str]


def find_files(locations: Sequence[str], config: Config | None = None) -> Found:
    """The tables at each absolute file, folder, glob or s3:// address. The config's own files are none."""
    clear_abandoned()
    files: dict[str, DataFile] = {}
    notes, passed_over = [], []
    for location in locations:
        try:
            tables, others = _list(location, config)
        except OSError as error:
            raise DataError(f"{location} cannot be listed: {error}") from None
        if not tables:
            raise DataError(" ".join([f"There is no Parquet or CSV file at {location}.", *_skipped(others)]))
        passed_over += others
        notes += [f"{file.name} is matched twice and is read once." for file in tables if file.location in files]
        files |= {file.location: file for file in tables}
    if empty := [file for file in files.values() if file.is_empty_part]:
        if len(empty) == len(files):
            raise DataError(f"There is no row in {listing(file.name for file in empty)}.")
        notes.append(f"Skipped, as they hold no rows: {listing((file.name for file in empty), 4)}.")
    notes += _skipped([file for file in passed_over if file.location not in files])
    return Found([file for file in files.values() if not file.is_empty_part], notes)


def _skipped(files: list[DataFile]) -> list[str]:
    advice = "A folder gives its .parquet, .csv, .csv.gz and .tsv files, less those under a name that starts with _"
    names = listing(file.name for file in files)
    return [f"Skipped {names}. {advice}. List any other table under `data`."] if files else []


def _list(location: str, config: Config | None) -> tuple[list[DataFile], list[DataFile]]:
    """The tables, and the other files that someone might have meant as one."""
    (system, path), prefix = resolve(location), "s3://" if location.startswith("s3://") else ""
    encoding, named = config.formats.encoding if config else None, system.get_file_info(path)

    def file(info: fs.FileInfo) -> DataFile:
        return DataFile(prefix + info.path, (info.size, info.mtime_ns), encoding)

    if named.is_file:
        return [file(named)], []
    tables, others = [], []
    own = (f"{config.workspace_path}/", f"{config.path}/") if config else ()
    for info, hidden, by_name in sorted(_matches(system, path), key=lambda match: match[0].path):
        is_table = info.path.lower().endswith(_TABLES)
        if f"{info.path}/".startswith(own):
            continue
        if not hidden and (is_table or by_name):
            tables.append(file(info))
        elif is_table or not hidden:  # markers such as _SUCCESS go unsaid
            others.append(file(info))
    _refuse_logged_tables(system, [file.location.removeprefix(prefix) for file in tables], prefix)
    return list(dict.fromkeys(tables)), others


def _matches(system: fs.FileSystem, pattern: str) -> Iterator[tuple[fs.FileInfo, bool, bool]]:
    """Each file, whether a name that starts with _ hides it, and whether the pattern spells out the file itself."""
    root, parts = pattern, list[str]()
    while (info := system.get_file_info(root)).type == fs.FileType.NotFound and glob.has_magic(root):
        root, _, last = root.rpartition("/")
        parts.insert(0, last)
    if info.type == fs.FileType.Directory:
        yield from _walk(system, root, parts, hidden=False)


def _walk(
    system: fs.FileSystem, folder: str, parts: list[str], *, hidden: bool
) -> Iterator[tuple[fs.FileInfo, bool, bool]]:
    """A folder that the pattern ends on gives all that is under it."""
    if parts[:1] == ["**"]:
        yield from _walk(system, folder, parts[1:], hidden=hidden)
    for entry in system.get_file_info(fs.FileSelector(folder, recursive=not parts)) if parts != ["**"] else ():
        names = () if parts and parts[0].startswith((".", "_")) else PurePosixPath(entry.path).relative_to(folder).parts
        if any(name.startswith((".", "~$", "_delta_log")) for name in names):
            continue
        hides = hidden or any(name.startswith("_") and "=" not in name for name in names)
        if not parts or fnmatchcase(entry.base_name, parts[0]):
            if entry.is_file and len(parts) <= 1:
                yield entry, hides, bool(parts)
            elif parts and entry.type == fs.FileType.Directory:
                yield from _walk(system, entry.path, parts if parts[0] == "**" else parts[1:], hidden=hides)


def _refuse_logged_tables(system: fs.FileSystem, paths: list[str], prefix: str) -> None:
    """Also when the location is only a partition of the table, or a glob into it."""
    roots = set()
    for folder in {PurePosixPath(path).parent for path in paths if path.lower().endswith(PARQUET)}:
        above = list(dropwhile(lambda each: "=" in each.name, [folder, *folder.parents]))
        roots |= {str(each) for each in above[:2] if each.name}
    for root in sorted(roots):
        for marker, kind in _TABLE_LOGS.items():
            with suppress(OSError):  # a login may not reach above its own prefix
                if next(_matches(system, f"{root}/{marker}"), None):
                    raise DataError(
                        f"{prefix}{root} is {kind}, whose files also hold rows that were deleted or replaced. "
                        "Export its current rows to a plain Parquet folder, and name that."
                    )
