"""`drol federate`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drol.errors import listing
from drol.project.config import Config, load_config
from flows.cli.running import absolute, quick_imports
from flows.results import Result, Rows
from flows.servers.services import prefect_api


def fit(options: Namespace) -> Result:
    with _ready(options) as config:
        from flows import accounts, federation

        return accounts.of_files(
            config, federation.fit(str(config.path), options.site, _folder(options), options.period)
        )


def summarise(options: Namespace) -> Result:
    with _ready(options) as config:
        from flows import accounts, federation

        return accounts.of_files(
            config, federation.summarise(str(config.path), options.site, _folder(options), options.period)
        )


def correct(options: Namespace) -> Result:
    with _ready(options) as config:
        from flows import accounts, federation

        return accounts.of_files(
            config, federation.correct(str(config.path), options.site, _folder(options), options.period)
        )


def combine(options: Namespace) -> Result:
    with _ready(options) as config:
        from flows import accounts, federation

        return accounts.of_training(config, federation.combine(str(config.path), _folder(options), options.period))


def status(options: Namespace) -> Result:
    from drol.operations.exchange import Exchange

    rows = list(Exchange(load_config(options.config), _folder(options), options.period).turns())
    turns = dict.fromkeys(f"{row['site']} ({row['step']})" for row in rows if row["state"] == "to do")
    return Result(
        rows,
        [Rows(sorted(rows, key=lambda row: row["state"] != "to do"))],
        [f"Whose turn: {listing(turns)}." if turns else "All files are in. Anyone can run `drol federate combine`."],
    )


def show(options: Namespace) -> Result:
    from drol.operations.exchange import open_parcel

    open_parcel(Path(options.file))
    header, _, body = Path(options.file).read_text(encoding="utf-8").partition("\n")
    return Result(json.loads(body, parse_constant=lambda _: None), verbatim=[header, body.replace("\\n", "\n")])


@contextmanager
def _ready(options: Namespace) -> Iterator[Config]:
    config = load_config(options.config)
    with prefect_api(config) as wait:
        with quick_imports():
            from flows import federation  # noqa: F401
        wait()
        yield config


def _folder(options: Namespace) -> str | None:
    return options.exchange and absolute(options.exchange)
