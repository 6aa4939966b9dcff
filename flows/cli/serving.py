"""Commands that use the stored models."""

import logging
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from drol.errors import DataError, suggest
from drol.names import key
from drol.project.config import load_config
from flows.cli.display import Result
from flows.cli.running import absolute, quick_imports

log = logging.getLogger(__name__)


def predict(options: Namespace) -> Result:
    config, output = load_config(options.config), Path(options.output)
    with quick_imports():
        from drol.io.tables.files import find_files
        from drol.operations.predicting import Scorer

    scorer = Scorer(config)
    notes = scorer.write(
        find_files([absolute(options.file)], config.formats.encoding, str(config.workspace_path)), output
    )
    for note in notes:
        log.warning(note)
    rows = [
        {"site": served.site, "model_period": served.label, "model_version": served.version, "rows": count}
        for served, count in scorer.rows.items()
    ]
    data = {"output": str(output), "rows": scorer.rows.total(), "models": rows, "notes": notes}
    return Result(data, rows, [f"Wrote {scorer.rows.total():,} predictions to {output}."])


def weights(options: Namespace) -> Result:
    from drol.io.store import Store

    config = load_config(options.config)
    store = Store.of(config)
    builds = store.builds(config)
    if not builds:
        raise DataError("No model has been fitted yet. Run `drol run` first.")
    chosen = [
        build for build in builds if (key(build.label) == key(options.period) if options.period else not build.forward)
    ]
    if options.period and not chosen:
        raise DataError(
            f"No models are stored for {options.period!r}. {suggest(options.period, [build.label for build in builds])}"
        )
    data, rows = [], []
    for build in chosen:
        for target in build.targets:
            if not options.target or key(target.site) == key(options.target):
                mixture, place = store.get(target.mixture), {"period": build.label, "target": target.site}
                by_source = dict(zip(mixture.models, mixture.weights.tolist(), strict=True))
                data += [{**place, "source": source, "weight": weight} for source, weight in by_source.items()]
                rows.append({**place, **{f"{source} ": weight for source, weight in by_source.items()}})
    if options.target and not data:
        known = sorted({target.site for build in chosen for target in build.targets})
        raise DataError(f"Target {options.target!r} has no model. {suggest(options.target, known)}")
    many_sources = any(len(row) > 14 for row in rows)
    return Result(data, [row for row in data if row["weight"]] if many_sources else rows)


def rollback(options: Namespace) -> Result:
    return _move_champion(options, lambda champions: champions.roll_back(options.site))


def promote(options: Namespace) -> Result:
    return _move_champion(options, lambda champions: champions.promote(options.site))


def up(options: Namespace) -> None:
    from flows.servers.up import up as serve

    def announce(addresses: dict[str, str]) -> None:
        lines = [
            f"Prefect  {addresses['prefect']}",
            f"MLflow   {addresses['mlflow']}/#/models",
            "Schedules are running. Ctrl-C stops everything.",
        ]
        options.show(Result(addresses, lines=lines))

    log.info("Starting the servers.")
    serve(load_config(options.config), options.host, options.prefect_port, options.mlflow_port, announce)


def _move_champion(options: Namespace, move: Callable[[Any], Any]) -> Result:
    from drol.io.locks import writing
    from drol.operations.champions import Champions

    config = load_config(options.config)
    with writing(config.workspace_path):
        served = move(Champions(config))
    data = {"site": served.site, "model_period": served.label, "model_version": served.version}
    return Result(data, lines=[f"The champion of {served.site} is now version {served.version} ({served.label})."])
