"""Proposes a config and contract from the data themselves."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from drol import limits
from drol.config import Config, parse_config
from drol.errors import DataError, listing
from drol.io.dataset import Dataset
from drol.io.files import find_files
from drol.names import key
from drol.schema import locate
from drol.values import looks_numeric

_PLACEHOLDERS = (-99999, -9999, -9999.9, -999, -999.9, -99, -99.9, 999, 999.9, 9999, 9999.9, 99999)
_MARGIN = 2.0  # ranges on each side: the contract is there to stop nonsense, not a record summer
_ROWS_FOR_A_SEASON = 200
_DEFAULT_SOURCES = 5
_PROFILE_ROWS = 2_000_000


def propose(
    path: Path,
    data: str,
    columns: dict[str, Any],
    sources: Sequence[str] | None,
    formats: dict[str, str],
) -> str:
    """The text of a commented `drol.yaml` to be saved at `path`."""
    location = data if "://" in data else os.path.relpath(Path(data).resolve(), path.parent)
    content = {"name": path.parent.name or "drol", "data": location, "sources": sources or ["?"], "formats": formats}
    left_out: dict[str, str] = {}
    guessing = not columns["features"]
    if guessing:
        columns = {**columns, "features": _candidate_features(data, path, columns, formats, left_out)}
    config = parse_config({**content, "columns": columns}, path)
    dataset = Dataset(
        config, find_files([config.locate(location)], config.formats.encoding, str(config.workspace_path))
    )
    rows = _profile(config, dataset)
    features = [name for name in config.columns.features if not (guessing and _useless(name, rows, left_out))]
    if not features:
        raise DataError(f"No column can serve as a feature ({listing(left_out)} cannot). Name some with --features.")
    outcome = config.columns.outcome
    labelled = rows[outcome].notna().groupby(level=0).sum()
    if not sources:
        sources = _choose_sources(labelled)
    config = parse_config({**content, "columns": {**columns, "features": features}, "sources": sources}, path)
    Dataset(config, [reader.file for reader in dataset.readers]).require_sites()
    per_season = np.median([count for (_, site), count in dataset.rows.items() if config.is_source(site)])
    seasonal = per_season >= _ROWS_FOR_A_SEASON and any(map(dataset.is_finished, dataset.periods))
    categorical = [name for name in features if name in dataset.schema.categorical]
    rules = {name: _rule(rows[name].dropna()) for name in (*features, outcome) if name not in categorical}

    time = config.columns.time
    lines = [
        f"name: {_flow(config.name)}",
        f"data: {_flow(location)}  # a file, folder, glob or s3:// address, relative to this file",
        "columns:",
        f"  site: {_flow(config.columns.site)}",
        f"  time: {_flow(time[0] if len(time) == 1 else time)}",
        f"  outcome: {_flow(outcome)}",
        "  # Keep only columns that target sites have at the time of prediction.",
        f"  features: {_flow(features)}",
        *(f"  # Left out {_flow(name)}: {reason}." for name, reason in left_out.items()),
        *([f"  categorical: {_flow(categorical)}"] if categorical else []),
        "# Sites whose labels train the models. Every other site is a target, and its labels only score.",
        f"sources: {_flow(sources)}",
        f"period: {'season' if seasonal else 'all'}  # season, quarter, month, year or all",
        "timezone: UTC  # times without an offset are local to it",
        "outcome_transform: none  # log1p suits a skewed outcome that is never negative",
        *([f"formats: {_flow(formats)}"] if formats else []),
        "# Checked before every fit. Per column: min, max, values, missing_values, max_missing.",
        "contract:",
        *(f"  {_flow(name)}: {_flow(rule)}" for name, rule in rules.items()),
        "model: {}  # the estimator's parameters",
        '# alerts: {webhook: "${DROL_ALERT_URL}"}',
    ]
    return "\n".join(lines) + "\n"


def _flow(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is valid YAML, and quotes whatever a name holds


def _candidate_features(
    data: str, path: Path, columns: dict[str, Any], formats: dict[str, str], left_out: dict[str, str]
) -> list[str]:
    """Columns that every file has, less the site, the time, the outcome and any other timestamp."""
    files = find_files(
        [data if "://" in data else str(Path(data).resolve())], formats.get("encoding"), str(path.parent / ".drol")
    )
    shared: set[str] | None = None
    for file in files:
        with file.blamed():
            locate(file.schema.names, [columns["site"], *columns["time"]])
            shared = set(map(key, file.schema.names)) & (shared or set(map(key, file.schema.names)))
    taken = set(map(key, [columns["site"], *columns["time"], columns["outcome"]]))
    with files[0].blamed():
        names = [name for name in files[0].schema.names if key(name) in (shared or set()) - taken]
        locate(names, names)
        heads = [raw.to_pandas() for _, _, raw in files[0].batches(names, groups=[0])][:1]
    for name, column in heads[0].items() if heads else ():
        if column.dtype.kind in "Mm":
            left_out[name] = "it holds times"
        elif not looks_numeric(column.head(10_000)) and column.nunique() > min(
            limits.MAX_CATEGORIES, column.count() / 2
        ):
            left_out[name] = "it looks like an ID"
    return [name.strip() for name in names if name not in left_out]


def _profile(config: Config, dataset: Dataset) -> pd.DataFrame:
    """Rows indexed by site and time. Each period is thinned, but keeps its extremes."""
    share = min(1.0, _PROFILE_ROWS / dataset.rows.total())
    frames = []
    for period in dataset.periods:
        for rows in dataset.read([period], dataset.present, require_labels=False):
            frame = rows.clean.set_axis(pd.MultiIndex.from_arrays([[rows.site] * len(rows.time), rows.time]))
            numbers = frame.select_dtypes("number")
            extreme = (
                ((numbers == numbers.min()) | (numbers == numbers.max())) & ~numbers.apply(pd.Series.duplicated)
                if share < 1
                else numbers.isna()
            )
            frames.append(frame[(np.arange(len(frame)) % math.ceil(1 / share) == 0) | extreme.any(axis=1).to_numpy()])
    return pd.concat(frames).sort_index(kind="stable")


def _useless(name: str, rows: pd.DataFrame, left_out: dict[str, str]) -> bool:
    by_site = rows[name].dropna().groupby(level=0)
    if by_site.nunique().reindex(rows.index.unique(0), fill_value=0).max() <= 1:
        left_out[name] = "it is empty or constant within each site"
    elif (
        rows[name].dtype.kind == "f"
        and by_site.size().min() > 10
        and by_site.apply(
            lambda values: (values.groupby(level=1).mean().diff().dropna() >= 0).all() and values.index.nunique() > 10
        ).all()
    ):
        left_out[name] = "it only counts up with time"
    return name in left_out


def _choose_sources(labelled: pd.Series) -> list[str]:
    """The labelled sites. If every site is, the best labelled few, so that some are left to be targets."""
    usable = labelled[labelled >= max(limits.MIN_SOURCE_ROWS, labelled.max() / 10)]
    if usable.empty:
        raise DataError(
            f"No site has the {limits.MIN_SOURCE_ROWS} labelled rows that a source needs. Check --site and --outcome."
        )
    if len(usable) == len(labelled):
        usable = usable.nlargest(max(1, min(_DEFAULT_SOURCES, len(usable) - 1)))
    return sorted(usable.index, key=key)


def _rule(values: pd.Series) -> dict[str, Any]:
    values = values[np.isfinite(values)]
    suspect = values.round(2).isin(_PLACEHOLDERS)
    rest = values[~suspect]
    if rest.empty:
        return {}
    low, high = rest.min(), rest.max()
    # A placeholder stands apart from the real values; 999 hPa does not.
    found = [
        value
        for value in _PLACEHOLDERS
        if (values.round(2) == value).any()
        and (not low - (high - low) / 2 <= value <= high + (high - low) / 2 or value < 0 <= low)
        and not (value > 0 and low >= 0 and value < 3 * high)
    ]
    kept = values[~values.round(2).isin(found)]
    low, high = kept.min(), kept.max()
    rule: dict[str, Any] = {}
    if high > low and np.mean(kept == low) < 0.5:  # rain is mostly 0, and its next storm can be any size
        step = 10 ** math.floor(math.log10(high - low))
        margin = _MARGIN * (high - low)
        rule = {
            "min": float(f"{math.floor((low - margin) / step) * step:.12g}"),
            "max": float(f"{math.ceil((high + margin) / step) * step:.12g}"),
        }
    return {**rule, **({"missing_values": found} if found else {})}
