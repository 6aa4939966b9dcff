"""The steps that each party runs for itself when no site may share a row."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drol.checks.findings import Finding
from drol.method.records import Mixture
from drol.operations.exchange import Exchange
from flows.accounts import of_files, of_training
from flows.operation import Outcome, champion_findings, operation, source_findings, tell
from flows.recording import recorded
from tasks.federation import combine_parcels, send_corrections, send_model, send_summary
from tasks.publish import publish


@recorded("federate-fit", of_files)
def fit(config: str, site: str, exchange: str | None = None, period: str | None = None) -> list[Path]:
    """At a source. Like the next two, it returns the files to hand on."""
    with _step("fit", config, exchange, period) as folder:
        return send_model(folder, site)


@recorded("federate-summarise", of_files)
def summarise(config: str, site: str, exchange: str | None = None, period: str | None = None) -> list[Path]:
    with _step("summarise", config, exchange, period) as folder:
        return send_summary(folder, site)


@recorded("federate-correct", of_files)
def correct(config: str, site: str, exchange: str | None = None, period: str | None = None) -> list[Path]:
    with _step("correct", config, exchange, period) as folder:
        return send_corrections(folder, site)


@recorded("federate-combine", of_training)
def combine(config: str, exchange: str | None = None, period: str | None = None) -> Outcome:
    """Turn the exchange files into registered models. It reads no rows, so anyone can run it."""
    with operation(config, "federate_combine") as workspace:
        build = combine_parcels(workspace, Exchange(workspace.config, exchange, period))
        registered, findings = publish(workspace, [build]), []
        for target in build.targets:
            notes = workspace.store.get(target.mixture, Mixture).notes
            silent = [note.text for note in notes if note.kind == "no_correction"]
            message = f"{' '.join(silent)} Ask for it, then combine again."
            findings.append(Finding(target.site, "corrections", "alert" if silent else "ok", message))
        findings += source_findings([build], workspace.config.sources)
        tell(workspace.config, [*findings, *champion_findings(workspace)])
        return Outcome([build], 0, registered)


@contextmanager
def _step(name: str, config_path: str, folder: str | None, period: str | None) -> Iterator[Exchange]:
    with operation(config_path, f"federate_{name}", private=True) as workspace:
        yield Exchange(workspace.config, folder, period)
