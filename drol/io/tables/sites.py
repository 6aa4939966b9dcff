"""Which site a row is from: one column, several, or its file's name."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from drol.errors import DataError
from drol.io.tables.files import DataFile
from drol.maths import Array
from drol.names import shown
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


def read_sites(columns: pd.DataFrame) -> tuple[Array, list[str]]:
    """Each row's position among the names, or -1 where a column is blank. Several columns are joined by hyphens."""
    codes, names = np.zeros(len(columns), np.int64), list[tuple[str, ...]]([()])
    for position, (_, column) in enumerate(columns.items()):
        own, spellings = pd.factorize(column)
        parts = [*map(shown, spellings), ""]
        if position:
            codes, pairs = pd.factorize(codes * len(parts) + own % len(parts))
            names = [(*names[pair // len(parts)], parts[pair % len(parts)]) for pair in pairs]
        else:
            codes, names = own % len(parts), [(part,) for part in parts]
    is_named = np.array([all(parts) for parts in names])
    sites = ["-".join(parts) for parts in names if all(parts)]
    return np.where(is_named, np.cumsum(is_named) - 1, -1)[codes], sites
