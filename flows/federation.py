"""The steps that each party runs for itself when no site may share a row."""

from pathlib import Path

from prefect import flow

from drol.checks.drift import Finding
from drol.io.store import Store
from drol.operations.exchange import Exchange
from flows.operation import operation, tell
from flows.training import Outcome, promote
from tasks.federation import combine_parcels, send_corrections, send_model, send_summary
from tasks.publish import chart_timelines, publish

_STEPS = {"fit": send_model, "summarise": send_summary, "correct": send_corrections}


@flow(name="drol-federate-step", flow_run_name="{step}")
def take_step(config: str, step: str, site: str, exchange: str | None = None, period: str | None = None) -> list[Path]:
    """Run `fit`, `summarise` or `correct` on this party's rows. Returns the files to hand on."""
    with operation(config, f"federate_{step}", private=True) as settings:
        return _STEPS[step](Exchange(settings, exchange, period), site)


@flow(name="drol-federate-combine")
def combine(config: str, exchange: str | None = None, period: str | None = None) -> Outcome:
    """Turn the exchange files into registered models. It reads no rows, so anyone can run it."""
    with operation(config, "federate_combine") as settings:
        folder = Exchange(settings, exchange, period)
        build, registered = publish(folder.config, combine_parcels(folder))
        sites = [target.site for target in build.targets]
        chart_timelines(settings, sites)
        findings = []
        for target in build.targets:
            silent = [note for note in Store.of(settings).get(target.mixture).notes if "sent no correction" in note]
            message = f"{' '.join(silent)} Ask for it, then combine again."
            findings.append(Finding(target.site, "corrections", "alert" if silent else "ok", message))
        tell(settings, findings)
        decisions = promote(settings, build, sites) if build.forward or settings.period == "all" else []
        return Outcome([build], 0, registered, decisions)
