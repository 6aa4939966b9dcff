"""Commands that use the stored models."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from drol.errors import DataError, suggest
from drol.names import key
from drol.project.config import load_config
from flows.cli.running import absolute, quick_imports
from flows.results import Result, Rows, heaviest

log = logging.getLogger(__name__)

_WEIGHTS_WIDTH = 60


def predict(options: Namespace) -> Result:
    config, output = load_config(options.config), Path(options.output)
    with quick_imports():
        from drol.io.tables.finding import find_files
        from drol.io.workspace import Workspace
        from drol.method.records import COVERAGE
        from drol.operations.predicting import Scorer

    scorer = Scorer(
        Workspace(config),
        skip_unknown=options.skip_unknown,
        coverage=COVERAGE if options.interval is None else options.interval,
    )
    found = find_files([absolute(options.file)], config)
    notes = [*found.notes, *scorer.write(found.files, output)]
    for note in notes:
        log.warning(note)
    rows = [
        {"site": site, "model_period": label, "model_version": number, "rows": count}
        for (site, label, number), count in scorer.rows.items()
    ]
    data = {"output": str(output), "rows": scorer.rows.total(), "models": rows, "notes": notes}
    return Result(data, [Rows(rows)], verbatim=[f"Wrote {scorer.rows.total():,} predictions to {output}."])


def weights(options: Namespace) -> Result:
    from drol.io.workspace import Workspace
    from drol.method.records import Mixture

    workspace = Workspace(load_config(options.config))
    workspace.require_models()
    versions = [version for serving in workspace.servings() for version in serving.by_label.values()]
    versions.sort(key=lambda version: version.fit.rank(workspace.config.calendar))
    chosen = [v for v in versions if (key(v.fit.label) == key(options.period) if options.period else not v.fit.forward)]
    if options.period and not chosen:
        labels = [version.fit.label for version in versions]
        raise DataError(f"No models are stored for {options.period!r}. {suggest(options.period, labels)}")
    data, by_period = [], dict[str, list[dict[str, Any]]]()
    for version in chosen:
        if not options.target or key(version.site) == key(options.target):
            mixture = workspace.store.get(version.mixture, Mixture)
            place = {"period": version.fit.label, "target": version.site}
            by_source = mixture.weight_by_source
            data += [
                {**place, "source": source, "weight": weight, "pooling": mixture.pooling}
                for source, weight in by_source.items()
            ]
            fits = sum(max(7, len(source) + 2) for source in workspace.config.sources) <= _WEIGHTS_WIDTH
            shown = (
                {f"{source} ": weight for source, weight in by_source.items()}
                if fits
                else {"weights": heaviest(by_source, _WEIGHTS_WIDTH)}
            )
            by_period.setdefault(version.fit.label, []).append({**place, "pooling": mixture.pooling, **shown})
    if options.target and not data:
        known = sorted({version.site for version in chosen})
        raise DataError(f"Target {options.target!r} has no model. {suggest(options.target, known)}")
    return Result(data, [Rows([row for rows in reversed(by_period.values()) for row in rows])])


def up(options: Namespace) -> None:
    from flows.servers.up import up as serve

    def announce(addresses: dict[str, str]) -> None:
        links = {"Prefect": "prefect", "Models and their weights": "models", "Rewards by period": "rewards"}
        lines = [f"{title:26}{addresses[name]}" for title, name in links.items()]
        options.show(Result(addresses, verbatim=[*lines, "Schedules are running. Ctrl-C stops everything."]))

    log.info("Starting the servers.")
    serve(load_config(options.config), options.host, options.prefect_port, options.mlflow_port, announce)
