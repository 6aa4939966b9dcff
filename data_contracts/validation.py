"""Runs the suites on a period's rows. Findings hold counts and placeholders, never a measured value."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import great_expectations as gx
import numpy as np
import pandas as pd

from data_contracts.repeats import repeat_notes
from data_contracts.suites import column_id, row_suite, site_suite
from drol.errors import ContractError, DataError
from drol.io.tables.site_rows import SiteRows
from drol.method.notes import Note
from drol.project.config import Config
from drol.rows.placeholders import find_placeholders, is_code
from drol.rows.schema import ColumnAnchor, Schema, refuse_identifiers
from drol.rows.values import read_categories

logging.getLogger("great_expectations.data_context.types.base").setLevel(logging.WARNING)  # it sets INFO at import

_ROWS_PER_BATCH = 1_000_000  # a validation has a fixed cost, so small sites share one
_ONE_AT_A_TIME = threading.Lock()  # Great Expectations keeps its context in a global
_MOST_SHOWN = 20
_PLACEHOLDER = "which looks like a placeholder"


@dataclass(frozen=True)
class Breach:
    site: str
    period: str
    column: str
    count: int
    problem: str
    files: str

    def __str__(self) -> str:
        return f"{self.site}, {self.period}: column {self.column!r} has {self.count} {self.problem} ({self.files})."


def check(config: Config, schema: Schema, period: str, sites: Sequence[SiteRows]) -> tuple[list[Breach], int]:
    """Every breach of the contract, and the number of expectations checked."""
    with _ONE_AT_A_TIME:
        return _check(config, schema, period, sites)


def _check(config: Config, schema: Schema, period: str, sites: Sequence[SiteRows]) -> tuple[list[Breach], int]:
    for site in sites:
        try:
            refuse_identifiers(site.clean, schema.categorical)
        except DataError as error:
            raise DataError(f"Site {site.site!r}, {period}: {error}") from None
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    frames = (
        context.data_sources.add_pandas("drol").add_dataframe_asset("rows").add_batch_definition_whole_dataframe("all")
    )
    names = {column_id(config, name): name for name in config.measured}

    def failures(frame: pd.DataFrame, suite: gx.ExpectationSuite) -> Iterator[tuple[str, str, list[int]]]:
        if not suite.expectations:
            return
        batch = frames.get_batch({"dataframe": frame})
        for result in batch.validate(suite, result_format="BOOLEAN_ONLY").results:
            if not result.success:
                expectation = result.expectation_config.to_domain_obj()
                rows = batch.validate(expectation, result_format="COMPLETE").result["unexpected_index_list"]
                yield names[expectation.column], expectation.description, rows

    counts: Counter[tuple[int, str, str]] = Counter()
    suite = row_suite(config, schema)
    checked = len(suite.expectations)
    for members in _batches(sites):
        frame = pd.concat([sites[member].clean[list(names.values())] for member in members], ignore_index=True)
        owner = np.repeat(members, [len(sites[member]) for member in members])
        for column, problem, rows in failures(frame.set_axis(list(names), axis=1), suite):
            counts.update((int(member), column, problem) for member in owner[rows])
    for role in ("source", "target"):
        members = [index for index, rows in enumerate(sites) if config.is_source(rows.site) == (role == "source")]
        suite = site_suite(config, role)
        if members and suite.expectations:
            checked += len(suite.expectations)
            gaps = pd.DataFrame([_gap_shares(sites[member], list(names.values())) for member in members], members)
            for column, problem, rows in failures(gaps.set_axis(list(names), axis=1), suite):
                counts.update(
                    {(member, column, problem): int(sites[member].clean[column].isna().sum()) for member in rows}
                )
    for member, site in enumerate(sites):
        for column, problem, count in _unusable(config, schema, site):
            counts[member, column, problem] += count
    breaches = [
        Breach(sites[member].site, period, column, count, problem, sites[member].origin)
        for (member, column, problem), count in sorted(counts.items())
    ]
    return breaches, checked


def notes_on(config: Config, period: str, sites: Sequence[SiteRows]) -> list[Note]:
    repeats = repeat_notes(sites, period, grouped=config.columns.group is not None)
    return [*(note for site in sites for note in site.notes), *repeats]


def refusal(breaches: Sequence[Breach]) -> ContractError:
    lines = [f"  {breach}" for breach in breaches[:_MOST_SHOWN]]
    if len(breaches) > _MOST_SHOWN:
        lines.append(f"  … and {len(breaches) - _MOST_SHOWN} more.")
    remedy = "Correct the data, declare a placeholder under the column's `missing_values`, or widen the contract."
    if any(_PLACEHOLDER in breach.problem for breach in breaches):
        remedy += " A value that only looks like a placeholder goes under the column's `real_values`."
    return ContractError("\n".join(["The data break their contract:", *lines, remedy]))


def _unusable(config: Config, schema: Schema, rows: SiteRows) -> Iterator[tuple[str, str, int]]:
    """(column, problem, count) for what no fit can take, whatever the contract says."""
    for name in (name for name in rows.clean if name not in schema.categorical):
        for value, count in find_placeholders(rows.clean[name].to_numpy()).items():
            if value not in config.rule(name).real_values:
                is_shown = is_code(np.array(value)) or (value < 0 and value % 1 == 0)  # any other may be a measurement
                yield name, f"rows of {f'{value:.12g}' if is_shown else 'one far-out value'}, {_PLACEHOLDER}", count
    if rows.group is not None and (blank := read_categories(rows.group).isna().sum()):
        yield str(config.columns.group), "gaps, and every row of a source needs a group", int(blank)
    if isinstance(schema.anchor, ColumnAnchor) and (blank := rows.clean[schema.anchor.column].isna().sum()):
        yield schema.anchor.column, "gaps, and every row needs its anchor", int(blank)


def _gap_shares(rows: SiteRows, columns: list[str]) -> pd.Series:
    """Files that are older than a feature are not held to its limit."""
    return rows.clean[columns].isna().mean().mask(lambda shares: shares.index.isin(rows.lacks), 0.0)


def _batches(sites: Sequence[SiteRows]) -> Iterator[list[int]]:
    members: list[int] = []
    size = 0
    for index, rows in enumerate(sites):
        members.append(index)
        size += len(rows)
        if size >= _ROWS_PER_BATCH or index == len(sites) - 1:
            yield members
            members, size = [], 0
