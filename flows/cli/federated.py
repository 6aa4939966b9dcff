"""`drol federate`."""

import json
from argparse import Namespace
from pathlib import Path

from drol.errors import listing
from drol.project.config import load_config
from flows.cli.display import Result
from flows.cli.running import absolute, flow_runner
from flows.cli.training import describe


def _step(options: Namespace) -> Result:
    with flow_runner(load_config(options.config)) as run:
        files = run("federation.take_step", options.handler[1], options.site, _folder(options), options.period)
    lines = [f"Hand on {file}" for file in files] or ["Every summary is already answered."]
    return Result(
        {"files": list(map(str, files))}, lines=[*lines, "`drol federate show FILE` prints all that a file holds."]
    )


fit = summarise = correct = _step


def combine(options: Namespace) -> Result:
    config = load_config(options.config)
    with flow_runner(config) as run:
        return describe(config, run("federation.combine", _folder(options), options.period))


def status(options: Namespace) -> Result:
    from drol.operations.exchange import Exchange

    rows = list(Exchange(load_config(options.config), _folder(options), options.period).turns())
    turns = dict.fromkeys(f"{row['site']} ({row['step']})" for row in rows if row["state"] == "to do")
    return Result(
        rows,
        rows,
        [f"Whose turn: {listing(turns)}." if turns else "All files are in. Anyone can run `drol federate combine`."],
    )


def show(options: Namespace) -> Result:
    from drol.operations.exchange import open_parcel

    open_parcel(Path(options.file))
    header, _, body = Path(options.file).read_text(encoding="utf-8").partition("\n")
    return Result(json.loads(body, parse_constant=lambda _: None), lines=[header, body.replace("\\n", "\n")])


def _folder(options: Namespace) -> str | None:
    return options.exchange and absolute(options.exchange)
