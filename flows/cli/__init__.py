"""The `drol` command: its arguments and exit codes. It imports nothing heavy, so that help is instant."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from drol import __version__
from drol.errors import DrolError, ServiceError, SolverError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="drol",
        description="Distributionally robust models for sites that have covariates but no labels.",
        epilog="Exit codes: 0 done, 1 unexpected failure, 2 bad input or config, 3 an alert was raised.",
    )
    parser.add_argument("--version", action="version", version=f"drol {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, summary: str, within: argparse._SubParsersAction = commands) -> argparse.ArgumentParser:
        sub = within.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        sub.add_argument("-c", "--config", default="drol.yaml", help="the config file (default: %(default)s)")
        sub.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else, on stdout")
        sub.set_defaults(command=sub.prog.removeprefix("drol "))
        return sub

    sub = command("demo", "simulate a station network and run the whole pipeline on it, offline")
    sub.add_argument("folder", nargs="?", default="demo", metavar="DIR")
    sub = command("example", "write Beijing's public data, or simulated hospitals, with a config")
    sub.add_argument("name", choices=["beijing", "hospitals"])
    sub.add_argument("folder", metavar="DIR")
    sub.add_argument("--from", dest="origin", metavar="PATH", help="the archive, its folder or its address")
    sub = command("init", "write a config, with a contract proposed from the data")
    sub.add_argument("data", metavar="DATA", help="a file, folder, glob or s3:// address")
    site = sub.add_mutually_exclusive_group(required=True)
    site.add_argument("--site", metavar="COLUMN", help="or several that name it together: state,county,station")
    site.add_argument("--site-from-file-name", action="store_true", help="each file holds one site")
    sub.add_argument(
        "--time", metavar="COLUMN", help="or date,clock, or year,month,day,hour; leave out if there is none"
    )
    sub.add_argument("--outcome", required=True, metavar="COLUMN")
    sub.add_argument("--features", metavar="C,C", help="default: every usable column; quote a name that holds a comma")
    sub.add_argument("--sources", metavar="S,S", help="default: the labelled sites, or five of them if all are")
    sub.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="only needed when the numbers leave it open")
    orders = ["day_first", "month_first", "year_first"]
    sub.add_argument("--date-order", choices=orders, help="only needed when the dates leave it open")
    sub.add_argument("--time-format", metavar="FORMAT", help="a strftime pattern, unix, unix_ms or excel")
    sub.add_argument("--encoding", help="only needed for text that is not UTF-8, UTF-16 or Windows-1252")
    command("validate", "check the data against the contract").add_argument("--period")
    sub = command("run", "fit, log and register one period, and prepare the next")
    sub.add_argument("--period", help="default: the latest finished one in the data")
    sub = command("backfill", "do the same for each period, skipping what is up to date")
    sub.add_argument("--from", dest="start", metavar="PERIOD")
    sub.add_argument("--to", dest="end", metavar="PERIOD")
    sub = command("onboard", "add the new target sites in a file, from the stored source models")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--period", help="default: every fitted period that the file has rows in")
    sub = command("predict", "write a file's rows with their predictions")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("-o", "--output", required=True, metavar="OUT", help="a .parquet or .csv file")
    sub.add_argument("--skip-unknown", action="store_true", help="leave the rows of sites without a model blank")
    sub.add_argument("--interval", type=float, metavar="SHARE", help="the share of outcomes to bound, such as 0.8")
    command("status", "show which model serves each site, why, and what to do")
    sub = command("weights", "show each target's weights by period")
    sub.add_argument("--period", help="such as 2015-winter, or 2016-spring-forward")
    sub.add_argument("--target")
    command("evaluate", "score DRoL and four baselines against labels").add_argument("--period")
    sub = command("monitor", "check recent rows, or a file, for drift")
    sub.add_argument("file", nargs="?", metavar="FILE")
    sub.add_argument("--notify", action="store_true", help="let FILE raise and clear alerts, as the data do")
    command("report", "write one self-contained HTML page").add_argument("-o", "--output", metavar="OUT")
    command("rollback", "move a site's champion back one version").add_argument("site", metavar="SITE")
    sites = command("promote", "make a site's newest model its champion by hand").add_mutually_exclusive_group(
        required=True
    )
    sites.add_argument("site", nargs="?", metavar="SITE")
    sites.add_argument("--all", action="store_true", help="every target")
    sub = command("retire", "stop a target's fits, alerts and predictions, and keep its history")
    sub.add_argument("site", metavar="SITE")
    sub.add_argument("--undo", action="store_true", help="serve it again")
    sub = command("prune", "free the stored rows and models that no champion, rollback or registered version needs")
    sub.add_argument("--dry-run", action="store_true", help="only show what would go")
    sub = command("up", "run the Prefect server, the schedules and the MLflow UI until Ctrl-C")
    sub.add_argument("--host", default="127.0.0.1", help="the servers have no login, so think before changing this")
    sub.add_argument("--prefect-port", type=int, default=4200, metavar="PORT", help="0 picks a free one")
    sub.add_argument("--mlflow-port", type=int, default=5000, metavar="PORT", help="0 picks a free one")
    sub = command("deployments", "print a prefect.yaml for your own Prefect server")
    sub.add_argument("--pool", default="drol", help="the work pool (default: %(default)s)")

    federate = commands.add_parser("federate", help="one step of the exchange between sites that cannot share rows")
    steps = federate.add_subparsers(metavar="STEP", required=True)
    for name, summary in {
        "fit": "at a source: fit its model",
        "summarise": "at a target: summarise its rows under every source model",
        "correct": "at a source: answer each target's summary",
        "combine": "anywhere: solve for the weights and register the models",
        "status": "say whose turn it is",
    }.items():
        sub = command(name, summary, steps)
        sub.add_argument(
            "--exchange", metavar="DIR", help="the folder of exchange files (default: exchange/ beside the config)"
        )
        sub.add_argument("--period", help="needed unless the config's period is `all`")
        if name in ("fit", "summarise", "correct"):
            sub.add_argument("--site", required=True)
    command("show", "print all that an exchange file holds", steps).add_argument("file", metavar="FILE")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    from flows.cli import commands, display
    from flows.results import Result

    display.log_to_stderr()
    stdout = sys.stdout

    def show(result: Result) -> None:
        if options.json:
            print(json.dumps(result.data, indent=1, ensure_ascii=False), file=stdout, flush=True)
        else:
            display.render(result, stdout)

    options.show = show
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the result alone
            result = commands.HANDLERS[options.command](options)
        if result is None:
            return 0
        show(result)
        return int(result.exit_code)
    except BrokenPipeError:
        return 0
    except (DrolError, ServiceError, SolverError, OSError) as error:
        logging.getLogger("drol").error("%s", error)
        return BAD_INPUT if isinstance(error, DrolError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
