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
from drol.errors import DataError, listing
from drol.io.tables.dataset import Dataset
from drol.io.tables.files import find_files
from drol.method.design import widen
from drol.names import key
from drol.project.config import parse_config
from drol.rows.schema import locate
from drol.rows.values import looks_numeric

_PLACEHOLDERS = (-99999, -9999, -9999.9, -999, -999.9, -99, -99.9, 999, 999.9, 9999, 9999.9, 99999)
_MARGIN = 2.0  # ranges on each side: the contract is there to stop nonsense, not a record summer
_ROWS_FOR_A_SEASON = 200
_DEFAULT_SOURCES = 5
_SITE, _TIME = " site", " time"  # no column's name starts with a space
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
    content: dict[str, Any] = {
        "name": path.parent.name or "drol",
        "data": location,
        "sources": sources or ["?"],
        "formats": formats,
    }
    content["period"] = "season" if columns["time"] else "all"
    left_out: dict[str, str] = {}
    guessing = not columns["features"]
    if guessing:
        columns = {**columns, "features": _candidate_features(data, path, columns, formats, left_out)}
    config = parse_config({**content, "columns": columns}, path)
    dataset = Dataset.of(config)
    rows = _profile(dataset)
    if guessing:
        left_out |= {name: why for name in config.columns.features if (why := _why_useless(rows[name]))}
    features = [name for name in config.columns.features if name not in left_out]
    if not features:
        raise DataError(f"No column can serve as a feature ({listing(left_out)} cannot). Name some with --features.")
    outcome = config.columns.outcome
    labelled = rows[outcome].notna().groupby(level=0).sum()
    if not sources:
        sources = _choose_sources(labelled)
    config = parse_config({**content, "columns": {**columns, "features": features}, "sources": sources}, path)
    dataset = Dataset.of(config)
    dataset.require_rows_of(config.sources)
    if all(map(config.is_source, dataset.present)):
        raise DataError("Every site in the data is a source, so there is no target. Add a site, or list fewer sources.")
    per_season = np.median([count for (_, site), count in dataset.rows.items() if config.is_source(site)])
    finished = [period for period in dataset.periods if dataset.extent.is_finished(period, config.local_time())]
    seasonal = config.period == "season" and per_season >= _ROWS_FOR_A_SEASON and finished
    categorical = [name for name in features if name in dataset.schema.categorical]
    rules = {name: _rule(rows[name].dropna()) for name in (*features, outcome) if name not in categorical}

    time = config.columns.time
    lines = [
        f"name: {_flow(config.name)}",
        f"data: {_flow(location)}  # a file, folder, glob or s3:// address, relative to this file",
        "columns:",
        f"  site: {_flow(config.columns.site)}",
        *([f"  time: {_flow(time[0] if len(time) == 1 else time)}"] if time else []),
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
        "model: {}  # the estimator's parameters. {use_target_labels: true} lets a target's labels set its level",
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


def _profile(dataset: Dataset) -> pd.DataFrame:
    """Rows indexed by site and time. Large data are thinned, but keep their extremes."""
    step, frames = math.ceil(dataset.rows.total() / _PROFILE_ROWS), []
    for period in dataset.periods:
        for rows in dataset.read([period], dataset.present, require_labels=False):
            frame = rows.clean.reset_index(drop=True).assign(
                **{_SITE: rows.site, _TIME: 0 if rows.time is None else rows.time}
            )
            numbers = frame.select_dtypes("number").dropna(axis=1, how="all")
            frames.append(frame.loc[frame.index[::step].union(pd.Index({*numbers.idxmin(), *numbers.idxmax()}))])
    return pd.concat(frames).set_index([_SITE, _TIME]).sort_index(kind="stable")


def _why_useless(column: pd.Series) -> str | None:
    sites = [values for _, values in column.dropna().groupby(level=_SITE)]
    if all(values.nunique() == 1 for values in sites):
        return "it is empty or constant within each site"
    if column.dtype.kind == "f":
        if column.is_unique and (column % 1 == 0).all() and column.max() - column.min() < 2 * len(column):
            return "it numbers the rows"
        over_time = [values.groupby(level=_TIME).mean() for values in sites]
        if all(len(means) > 10 and means.is_monotonic_increasing and means.is_unique for means in over_time):
            return "it only counts up with time"
    return None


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
    rounded = values.round(2)  # float32 holds -999.9 only nearly
    real = values[~rounded.isin(_PLACEHOLDERS)]
    if real.empty:
        return {}
    # A placeholder stands well apart from the real values: 999 hPa is none.
    apart = [value for value in _PLACEHOLDERS if not 3 * min(real.min(), 0) <= value <= 3 * max(real.max(), 0)]
    found = [value for value in apart if (rounded == value).any()]
    rule: dict[str, Any] = {"missing_values": found} if found else {}
    values = values[~rounded.isin(found)]
    low, high = values.min(), values.max()
    if np.mean(values == low) >= 0.5:  # rain is mostly 0, and its next storm can be any size
        return rule
    digits = -math.floor(math.log10(high - low))
    least, most = (round(float(edge), digits) for edge in widen(low, high, _MARGIN))
    return {"min": least, "max": most, **rule}
