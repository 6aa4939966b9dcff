"""What a command or a run has to show. The terminal and Prefect's pages both draw from it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MOST_ROWS = 40
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Rows:
    """A table. A column that is empty in every row is left out."""

    rows: Sequence[dict[str, Any]]
    title: str = ""

    @property
    def headers(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(cell(row.get(name)) for row in self.rows)]

    @property
    def shown(self) -> list[list[str]]:
        headers = self.headers
        return [[cell(row.get(name)) for name in headers] for row in self.rows[:MOST_ROWS]]

    @property
    def remainder(self) -> str:
        more = len(self.rows) - MOST_ROWS
        return f"{more:,} more rows are in the output of --json." if more > 0 else ""

    def is_numeric(self, header: str) -> bool:
        return any(isinstance(row.get(header), (int, float)) for row in self.rows)


@dataclass
class Result:
    data: Any  # what --json prints
    tables: Sequence[Rows] = ()
    lines: list[str] = field(default_factory=list)  # prose, which may be wrapped
    verbatim: list[str] = field(default_factory=list)  # paths, addresses and commands, which may not
    exit_code: int = 0


def cell(value: Any) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        if value and not 1e-3 <= abs(value) < 1e7:
            return f"{value:.2e}"
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}" if abs(value) < 1 else f"{value:#.3g}"
    return "" if value is None else CONTROL.sub("?", str(value))


def heaviest(weights: dict[str, float], width: int) -> str:
    """As many sources as fit, the heaviest first, and a count of the others that have weight."""
    texts = [f"{site} {weight:.2f}" for site, weight in Counter(weights).most_common() if weight >= 0.005]
    fitting = [count for count in range(2, len(texts) + 1) if len(", ".join(texts[:count])) <= width - 3]
    count = max(fitting, default=1)
    return ", ".join(texts[:count]) + (f" +{len(texts) - count}" if texts[count:] else "")
