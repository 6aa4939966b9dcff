"""How results and progress look in a terminal. Users' text is never read as markup or control codes."""

import logging
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from flows import LOGGERS

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_MOST_ROWS = 150


@dataclass
class Result:
    data: Any  # what --json prints
    rows: Sequence[dict[str, Any]] = ()
    lines: list[str] = field(default_factory=list)
    exit_code: int = 0
    second_rows: Sequence[dict[str, Any]] = ()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return prefix + _CONTROL.sub("?", record.getMessage())


def log_to_stderr() -> None:
    handler, seen = logging.StreamHandler(sys.stderr), set()
    handler.setFormatter(_Formatter())

    def first_time(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        new = message not in seen
        seen.add(message)
        return new

    handler.addFilter(first_time)
    for name in LOGGERS:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False


def render(result: Result, stream: TextIO) -> None:
    for rows in filter(None, (result.rows, result.second_rows)):
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        headers = list(dict.fromkeys(name for row in rows for name in row))
        for name in headers:
            numeric = any(isinstance(row.get(name), (int, float)) for row in rows)
            table.add_column(Text(_cell(name)), justify="right" if numeric else "left", overflow="fold")
        for row in rows[-_MOST_ROWS:]:
            table.add_row(*(Text(_cell(row.get(name))) for name in headers))
        Console(file=stream, width=None if stream.isatty() else 160).print(table)
        if len(rows) > _MOST_ROWS:
            print(f"The last {_MOST_ROWS} of {len(rows)} rows; --json prints them all.", file=stream)
    for line in result.lines:
        print(_CONTROL.sub("?", line), file=stream)
    stream.flush()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        return f"{value:,.3f}" if value == 0 or 1e-3 <= abs(value) < 1e3 else f"{value:.3g}"
    return "" if value is None else _CONTROL.sub("?", str(value))
