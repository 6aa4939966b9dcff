"""Commands that use the stored models."""

import logging
from argparse import Namespace
from pathlib import Path

from drol.errors import DataError, suggest
from drol.names import key
from drol.project.config import load_config
from flows.cli.display import Result
from flows.cli.running import absolute, quick_imports

log = logging.getLogger(__name__)


def predict(options: Namespace) -> Result:
    config, output = load_config(options.config), Path(options.output)
    with quick_imports():
        from drol.io.tables.finding import find_files
        from drol.io.workspace import Workspace
        from drol.operations.predicting import Scorer

    scorer = Scorer(Workspace(config), skip_unknown=options.skip_unknown)
    found = find_files([absolute(options.file)], config)
    notes = [*found.notes, *scorer.write(found.files, output)]
    for note in notes:
        log.warning(note)
    rows = [
        {"site": site, "model_period": label, "model_version": number, "rows": count}
        for (site, label, number), count in scorer.rows.items()
    ]
    data = {"output": str(output), "rows": scorer.rows.total(), "models": rows, "notes": notes}
    return Result(data, rows, [f"Wrote {scorer.rows.total():,} predictions to {output}."])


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
    data, rows = [], []
    for version in chosen:
        if not options.target or key(version.site) == key(options.target):
            mixture = workspace.store.get(version.mixture, Mixture)
            place = {"period": version.fit.label, "target": version.site}
            by_source = dict(zip(mixture.models, mixture.weights.tolist(), strict=True))
            data += [
                {**place, "source": source, "weight": weight, "pooling": mixture.pooling}
                for source, weight in by_source.items()
            ]
            rows.append(
                {**place, **{f"{source} ": weight for source, weight in by_source.items()}, "pooling": mixture.pooling}
            )
    if options.target and not data:
        known = sorted({version.site for version in chosen})
        raise DataError(f"Target {options.target!r} has no model. {suggest(options.target, known)}")
    many_sources = any(len(row) > 14 for row in rows)
    return Result(data, [row for row in data if row["weight"]] if many_sources else rows)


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
