"""How results and progress look in a terminal. Users' text is never read as markup or control codes."""

import logging
import os
import shutil
import sys
import textwrap
from typing import TextIO

from flows import LOGGERS
from flows.results import CONTROL, Result, Rows, cell

_WIDTH = 100


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return prefix + CONTROL.sub("?", record.getMessage())


def log_to_stderr() -> None:
    """drol's own lines, each once. Libraries print theirs only if PREFECT_LOGGING_LEVEL asks for them."""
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
    if "PREFECT_LOGGING_LEVEL" not in os.environ:
        sink = logging.NullHandler()
        sink.setFormatter(_Formatter())  # Prefect leaves a root logger alone if it has a handler with a format
        logging.getLogger().addHandler(sink)
        os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")


def render(result: Result, stream: TextIO) -> None:
    width = min(_WIDTH, shutil.get_terminal_size().columns) if stream.isatty() else _WIDTH
    for table in (table for table in result.tables if table.rows):
        _print_table(table, stream, width)
    for line in (part for text in result.lines for part in CONTROL.sub("?", text).split("\n")):
        print(textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False), file=stream)
    for line in result.verbatim:
        print(CONTROL.sub("?", line), file=stream)
    stream.flush()


def _print_table(rows: Rows, stream: TextIO, width: int) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in rows.headers:
        if rows.is_numeric(name):  # a number is never folded, and its header takes two lines before it is widened
            table.add_column(Text(cell(name).strip().replace(" ", "\n", 1)), justify="right", no_wrap=True)
        else:
            table.add_column(Text(cell(name)), overflow="fold")
    for row in rows.shown:
        table.add_row(*map(Text, row))
    parts = [Text(cell(rows.title), "bold"), table, Text(rows.remainder)]
    Console(file=stream, width=width).print(*(part for part in parts if part), "", sep="\n")
