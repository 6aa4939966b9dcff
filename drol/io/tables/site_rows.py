"""One site's rows, as the files give them."""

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
    only_labels: bool = False  # they belong to rows in other files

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

    def noting(self, *texts: str) -> "SiteRows":
        return replace(self, notes=(*self.notes, *(Note("rows", text, self.site) for text in texts)))

    def take(self, rows: Array) -> "SiteRows":
        group = None if self.group is None else self.group[rows]
        return replace(self, clean=self.clean[rows], time=None if self.time is None else self.time[rows], group=group)
