"""What every flow that writes does around its work: lock, tidy up, and alert on failure."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from drol.checks.drift import Finding
from drol.errors import DrolError, ServiceError
from drol.io.locks import writing
from drol.io.workspace import Workspace
from drol.names import key
from drol.parallel import serial_blas
from drol.project import promotion
from drol.project.config import Config, load_config
from drol.project.ledger import Build
from tasks.alerts import DeliveryError, notify

log = logging.getLogger(__name__)

_enclosing: ContextVar[Workspace] = ContextVar("enclosing")


@dataclass
class Outcome:
    """What a flow built."""

    builds: list[Build] = field(default_factory=list)
    fitted: int = 0  # source models
    registered: int = 0  # model versions

    def add(self, other: "Outcome") -> None:
        self.builds += other.builds
        self.fitted += other.fitted


@contextmanager
def operation(config_path: str, name: str, *, private: bool = False) -> Iterator[Workspace]:
    """An error may quote a cell, so the alert of a `private` flow gives only its kind."""
    config = load_config(config_path)
    workspace, check = Workspace(config), f"{name}_failed"
    with writing(config.workspace_path), serial_blas():
        token = _enclosing.set(workspace)
        try:
            workspace.upgrade()
            yield workspace
        except DeliveryError:
            raise
        except Exception as error:
            quotable = isinstance(error, (DrolError, ServiceError)) and not private
            cause = str(error) if quotable else f"{type(error).__name__}; see the run's log."
            tell(config, [Finding("", check, "alert", f"The {name} flow of {config.name} failed: {cause}")])
            raise
        else:
            tell(config, [Finding("", check, "ok", "")])
        finally:
            _enclosing.reset(token)
            workspace.store.clear_scratch()


def enclosing_workspace() -> Workspace:
    """How a subflow reaches its caller's. As a parameter, Prefect would send it to the server."""
    return _enclosing.get()


def tell(config: Config, findings: Sequence[Finding]) -> None:
    """Notify, without letting a dead channel undo or hide the work that was done."""
    try:
        notify(config, findings)
    except (DrolError, ServiceError, OSError) as error:
        log.warning("%s", error)


def champion_findings(workspace: Workspace) -> list[Finding]:
    """Candidates that are held back, and champions whose overlap is in doubt."""
    return [found for serving in workspace.servings() if not serving.stopped for found in promotion.findings(serving)]


def source_findings(builds: Sequence[Build], sources: Sequence[str]) -> list[Finding]:
    """The sources that any of these builds found broken, and the all-clear for the rest."""
    broken = {key(note.site): f"{build.fit.label}: {note.text}" for build in builds[::-1] for note in build.broken}
    return [
        Finding(site, "source_labels", "alert" if key(site) in broken else "ok", broken.get(key(site), ""))
        for site in (sources if builds else ())
    ]
