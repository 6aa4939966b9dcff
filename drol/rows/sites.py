"""Site names, from one column or several."""

import numpy as np
import pandas as pd

from drol.maths import Array
from drol.names import key, shown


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


def rows_by_site(columns: pd.DataFrame | pd.Series) -> dict[str, Array]:
    """The positions of each site's rows, by the key of its name."""
    codes, names = read_sites(pd.DataFrame(columns))
    keys = np.array([*map(key, names), ""], object)[codes]
    return {str(site): rows for site, rows in pd.Series(keys).groupby(keys).indices.items() if site}
