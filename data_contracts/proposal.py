"""Proposes a config and contract from the data themselves."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_contracts import features as columns_of
from data_contracts.cadence import Cadence
from data_contracts.features import SITE, TIME
from data_contracts.repeats import repeat_notes
from data_contracts.rules import MOST_CODES, rule_for_codes, rule_for_labels, rule_for_numbers
from drol import limits
from drol.errors import DataError, listing, suggest
from drol.io.tables.dataset import Dataset
from drol.io.tables.files import DataFile
from drol.io.tables.finding import find_files
from drol.names import key
from drol.project.config import Config, parse_config
from drol.rows.values import read_numbers

_ROWS_FOR_A_SEASON = (200, 60)  # at a source; the second will do where seasons repeat
_SEASONS_REPEAT = 8
_DEFAULT_SOURCES = 5
_PROFILE_ROWS = 2_000_000


@dataclass(frozen=True)
class Proposal:
    text: str  # of a commented `drol.yaml`
    why_period: str
    times: dict[str, str]
    notes: list[str]


def propose(
    path: Path, data: str, columns: dict[str, Any], sources: Sequence[str], formats: dict[str, str]
) -> Proposal:
    """For a config to be saved at `path`. With no features in `columns`, or no `sources`, it chooses them."""
    location = data if "://" in data else os.path.relpath(Path(data).resolve(), path.parent)
    content: dict[str, Any] = {"name": path.parent.name or "drol", "data": location, "formats": formats}
    content["period"] = "season" if columns["time"] else "all"

    def configured(features: Sequence[str], **more: Any) -> Config:
        given = {"columns": {**columns, "features": features}, "sources": sources or ["?"]}
        return parse_config({**content, **given, **more}, path)

    config, guessing = configured(columns["features"] or ["?"]), not columns["features"]
    files, outcome = find_files([config.locate(location)], config).files, config.columns.outcome
    headers = _headers(files)
    if key(whole := ",".join(config.columns.site_columns)) in map(key, headers):  # one name with a comma in it
        columns = {**columns, "site": whole}
        config = configured(config.columns.features)
    taken = [*config.columns.site_columns, *config.columns.time, outcome]
    features, left_out = columns_of.candidates(files, taken) if guessing else (list(config.columns.features), {})
    dataset = Dataset.of(configured(features or ["?"]))  # it names a site or time column that is missing
    if key(outcome) not in map(key, headers):
        raise DataError(f"The outcome's column {outcome!r} is missing. {suggest(outcome, headers)}")
    categorical = dataset.schema.categorical
    counted = columns_of.count_codes(files, [name for name in (*features, outcome) if name not in categorical])
    codes = {name: counted.get(key(name), {}) for name in (*features, outcome)}
    for name in (name for name in features if guessing and len(codes[name]) > MOST_CODES):
        left_out[name] = f"it mixes numbers with many kinds of text, such as {next(iter(codes[name]))!r}"
    columns_of.require_some(features := [name for name in features if name not in left_out], left_out)
    coded = {name: rule_for_codes(codes[name]) for name in (*features, outcome)}

    dataset = Dataset.of(configured(features, contract=coded))
    rows, times, notes = _profile(dataset)
    if codes[outcome] and rows[outcome].isna().all():
        if not (labels := rule_for_labels(codes[outcome])):
            raise DataError(
                f"The outcome {outcome!r} must hold numbers or two labels, but has {listing(codes[outcome], 4)}."
            )
        coded[outcome], codes[outcome] = labels, {}
        rows, times, notes = _profile(dataset := Dataset.of(configured(features, contract=coded)))
        event = next(word for word, number in labels["codes"].items() if number)
        notes.append(
            f"Predictions will be the chance that {outcome!r} is {event!r}. Its `codes` in the contract say so."
        )
    whole_year = not config.columns.time or (dataset.extent.end - dataset.start).days >= 350
    numbers = [name for name in coded if name not in categorical]
    rules = {name: rule_for_numbers(rows[name], coded[name], whole_year=whole_year) for name in numbers}
    for name, rule in rules.items():
        gaps = rule.get("missing_values", ())
        rows[name] = read_numbers({name: rows[name]}, {name: gaps})[name]
        notes += _on_codes(name, codes[name], gaps)
    if guessing:
        left_out |= {name: why for name in features if (why := columns_of.why_useless(rows[name]))}
    leaks = list(columns_of.likely_leaks(rows.drop(columns=list(left_out), errors="ignore"), outcome))
    spare = {*features} - {*left_out} - {name for name, _, is_sure in leaks if is_sure}
    for name, why, is_sure in leaks:
        if is_sure and guessing and spare:
            left_out[name] = f"it seems to leak the outcome: {why}"
        else:
            notes.append(f"{name!r} may leak the outcome: {why}. Keep it only if targets know it beforehand.")
    columns_of.require_some(features := [name for name in features if name not in left_out], left_out)

    sources = sources or _choose_sources(rows[outcome].notna().groupby(level=SITE).sum())
    rules = {name: rule for name, rule in rules.items() if name not in left_out}
    dataset = Dataset.of(configured(features, contract=rules))
    dataset.require_rows_of(sources)
    if all(map(dataset.config.is_source, dataset.present)):
        raise DataError("Every site in the data is a source, so there is no target. Add a site, or list fewer sources.")
    period, why_period = _choose_period(dataset)
    reasons = [f"Left out {_flow(name)}: {reason}." for name, reason in left_out.items()]
    text = _text(dataset, [name for name in features if name in categorical], reasons, period, why_period, rules)
    comments = "".join(f"# Note: {' '.join(note.split())}\n" for note in notes)
    return Proposal(comments + text, why_period, times, [*(note.text for note in dataset.notes), *notes, *reasons])


def _text(
    dataset: Dataset, categorical: list[str], left_out: list[str], period: str, why: str, rules: dict[str, Any]
) -> str:
    config, columns = dataset.config, dataset.config.columns
    formats = config.formats.model_dump(exclude_none=True)
    orders = {reader.date_order for reader in dataset.readers if reader.time} - {None}
    if len(orders) == 1:  # a later file may be too short to show it
        formats["date_order"] = orders.pop()
    lines = [
        f"name: {_flow(config.name)}",
        f"data: {_flow(config.data)}  # a file, folder, glob or s3:// address, relative to this file",
        "columns:",
        f"  site: {_flow(columns.site)}",
        *([f"  time: {_flow(columns.time)}"] if columns.time else []),
        f"  outcome: {_flow(columns.outcome)}",
        "  # Keep only columns that target sites have at the time of prediction.",
        f"  features: {_flow(list(columns.features))}",
        *(f"  # {' '.join(line.split())}" for line in left_out),
        *([f"  categorical: {_flow(categorical)}"] if categorical else []),
        "# Sites whose labels train the models. Every other site is a target, and its labels only score.",
        f"sources: {_flow(list(config.sources))}",
        f"period: {period}  # {why}. Choose from season, quarter, month, year and all",
        "timezone: UTC  # times without an offset are local to it",
        "outcome_transform: none  # log1p suits a skewed outcome that is never negative",
        *([f"formats: {_flow(formats)}"] if formats else []),
        "# Checked before every fit. Per column: min, max, values, missing_values, codes, real_values, max_missing.",
        "contract:",
        *(f"  {_flow(name)}: {_flow(rule)}" for name, rule in rules.items()),
        "model: {}  # the estimator's parameters. {use_target_labels: true} lets a target's labels set its level",
        '# alerts: {webhook: "${DROL_ALERT_URL}"}',
    ]
    return "\n".join(lines) + "\n"


def _flow(value: object) -> str:
    """JSON is valid YAML, and quotes whatever a name holds. A tuple of one name is written as that name."""
    return json.dumps(value[0] if isinstance(value, tuple) and len(value) == 1 else value, ensure_ascii=False)


def _headers(files: Sequence[DataFile]) -> list[str]:
    headers: dict[str, None] = {}
    for file in files:
        with file.blamed():
            headers |= dict.fromkeys(file.schema.names)
    return list(headers)


def _on_codes(name: str, codes: dict[str, int], gaps: Sequence[object]) -> list[str]:
    found = [*(f"{code!r} ({count:,} rows)" for code, count in codes.items()), *(g for g in gaps if g not in codes)]
    total = f"{sum(codes.values()):,} cells of {name!r} are no numbers" if codes else f"{name!r} has placeholders"
    advice = "Its contract makes each a gap (`missing_values`) or a number (`codes`). Check that they are right."
    return [f"{total}: {listing(found)}. {advice}"] if found else []


def _profile(dataset: Dataset) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """Rows indexed by site and time, their span and step, and the first notes on repeats.

    Large data are thinned, but keep their extremes.
    """
    step, frames, cadence, notes = math.ceil(dataset.rows.total() / _PROFILE_ROWS), [], Cadence(), list[str]()
    for periods in [dataset.periods] if step == 1 else [[period] for period in dataset.periods]:
        sites = dataset.read(periods, dataset.present, needs="features")
        notes = notes or [note.text for note in repeat_notes(sites, "In the data", grouped=False)]
        for rows in sites:
            cadence.add(rows)
            place = {SITE: rows.site, TIME: 0 if rows.time is None else rows.time}
            frame = rows.clean.reset_index(drop=True).assign(**place)
            numbers = frame.select_dtypes("number").dropna(axis=1, how="all")
            frames.append(frame.loc[frame.index[::step].union(pd.Index({*numbers.idxmin(), *numbers.idxmax()}))])
    return pd.concat(frames).set_index([SITE, TIME]).sort_index(kind="stable"), cadence.described, notes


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


def _choose_period(dataset: Dataset) -> tuple[str, str]:
    config = dataset.config
    if not config.columns.time:
        return "all", "there is no time column"
    rows = np.median([count for (_, site), count in dataset.rows.items() if config.is_source(site)])
    finished = sum(dataset.extent.is_finished(period, config.local_time()) for period in dataset.periods)
    needed = _ROWS_FOR_A_SEASON[finished >= _SEASONS_REPEAT]
    if not finished:
        return "all", "the data hold no finished season"
    if rows < needed:
        return "all", f"a source has about {rows:,.0f} rows a season, and a season's own model needs {needed}"
    return (
        "season",
        f"a source has about {rows:,.0f} rows a season, and {finished} of {len(dataset.periods)} are finished",
    )
