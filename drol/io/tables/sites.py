"""Which site a row is from: one column, several, or its file's name."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from drol.errors import DataError
from drol.io.tables.files import DataFile
from drol.project.config import FILE_SITE, Columns
from drol.rows.schema import locate


def with_site(file: DataFile, columns: Columns) -> DataFile:
    """With a column for the site, if the file's name gives it. A stored copy has that column already."""
    if not columns.site_pattern or file.onboarded:
        return file
    if not (found := re.search(columns.site_pattern, PurePosixPath(file.location).name)):
        raise DataError("its name does not fit the pattern of `columns.site`. Rename it, or change the pattern.")
    return replace(file, added=((FILE_SITE, found[1] or ""),))


def locate_site(headers: list[str], columns: Columns) -> dict[str, int]:
    try:
        return locate(headers, columns.site_columns)
    except DataError as error:
        raise DataError(
            f"{error} If each file holds one site, set `columns.site` to `{{from: file_name}}`. "
            "If each site has a column of its own, reshape the table to one row per site and time."
        ) from None
