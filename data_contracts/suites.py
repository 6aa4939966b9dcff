"""Builds the suites. Each expectation carries, as its description, the words for a failure."""

import sys
from collections.abc import Iterator

import great_expectations as gx
from great_expectations import expectations as gxe

from drol.names import key
from drol.project.config import Config
from drol.rows.schema import Schema

_LARGEST = sys.float_info.max  # so that infinities fail every range


def column_id(config: Config, name: str) -> str:
    """Great Expectations gets neutral column names; users' names may hold anything."""
    return f"c{config.measured.index(name)}"


def row_suite(config: Config, schema: Schema) -> gx.ExpectationSuite:
    """What every value must satisfy. Gaps pass, so a target needs no label."""
    return gx.ExpectationSuite("rows", list(_row_expectations(config, schema)))


def site_suite(config: Config, role: str) -> gx.ExpectationSuite:
    """Limits on gaps, for a table with one row per site. Only sources are held to the outcome's."""
    columns = config.measured if role == "source" else config.columns.features
    expectations = [
        gxe.ExpectColumnValuesToBeBetween(
            column=column_id(config, name), max_value=most, description=f"gaps, more than the {most * 100:g}% allowed"
        )
        for name in columns
        if (most := config.rule(name).max_missing) is not None
    ]
    return gx.ExpectationSuite(f"{role} sites", expectations)


def _row_expectations(config: Config, schema: Schema) -> Iterator[gxe.Expectation]:
    for name in config.measured:
        rule, column = config.rule(name), column_id(config, name)
        if name in schema.categorical:
            if rule.values is not None:
                allowed = sorted(map(key, rule.values))
                yield gxe.ExpectColumnValuesToBeInSet(
                    column=column, value_set=allowed, description="values not among those allowed"
                )
            continue
        least = rule.min
        needs_log = name == config.columns.outcome and config.outcome_transform == "log1p"
        if needs_log:
            least = max(least or 0.0, 0.0)
        faults = [f"below {least:g}"] if least is not None else []
        faults += [f"above {rule.max:g}"] if rule.max is not None else []
        yield gxe.ExpectColumnValuesToBeBetween(
            column=column,
            min_value=-_LARGEST if least is None else least,
            max_value=_LARGEST if rule.max is None else rule.max,
            description=f"values that are {' or '.join([*faults, 'infinite'])}"
            + (" (log1p needs 0 or more)" if needs_log else ""),
        )
