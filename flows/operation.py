"""What every flow that writes does around its work: lock, tidy up, and alert on failure."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from drol.checks.findings import Finding
from drol.errors import DrolError, ServiceError
from drol.io.locks import writing
from drol.io.workspace import Workspace
from drol.method.notes import Note
from drol.names import key, slug
from drol.parallel import serial_blas
from drol.project import promotion
from drol.project.config import Config, load_config
from drol.project.ledger import Build
from tasks.alerts import DeliveryError, notify

log = logging.getLogger(__name__)

_enclosing: ContextVar[Workspace] = ContextVar("enclosing")
# A run that brings every period up to date answers the failure of any other that fits.
_MENDS = dict.fromkeys(["backfill", "retrain"], ("backfill", "retrain", "run", "onboard"))


@dataclass
class Outcome:
    """What a flow built."""

    builds: list[Build] = field(default_factory=list)
    fitted: int = 0  # source models
    registered: int = 0  # model versions
    left_out: list[Note] = field(default_factory=list)  # on earlier periods that a forward model was refused

    def add(self, other: "Outcome") -> None:
        self.builds += other.builds
        self.fitted += other.fitted
        self.left_out += other.left_out


@contextmanager
def operation(config_path: str, name: str, *, private: bool = False, silent: bool = False) -> Iterator[Workspace]:
    """An error may quote a cell, so the alert of a `private` flow gives only its kind. A `silent` one sends none."""
    config = load_config(config_path)
    workspace, marker = Workspace(config), config.workspace_path / f"running-{slug(config.name)}"
    with writing(config.workspace_path), serial_blas():
        token = _enclosing.set(workspace)
        try:
            if not silent:
                # No cleanup follows a kill, and the lock says that the run which left this is gone.
                if marker.exists():
                    tell(config, [killed(config, marker.read_text() or name)])
                marker.write_text(name)
            workspace.upgrade()
            yield workspace
        except DeliveryError:
            raise
        except Exception as error:
            quotable = isinstance(error, (DrolError, ServiceError)) and not private
            cause = str(error) if quotable else f"{type(error).__name__}; see the run's log."
            if not silent:
                tell(config, [_failed(name, f"The {name} flow of {config.name} failed: {cause}")])
            raise
        else:
            if not silent:
                tell(config, [Finding("", f"{other}_failed", "ok", "") for other in _MENDS.get(name, [name])])
        finally:
            _enclosing.reset(token)
            if not silent:
                marker.unlink(missing_ok=True)
            workspace.store.clear_scratch()


def killed(config: Config, name: str, cause: str = "") -> Finding:
    message = f"The {name} flow of {config.name} was killed before it ended. Nothing is lost: run it again."
    return _failed(name, f"{message} {cause or 'Check for a restart, or a lack of memory.'}")


def _failed(name: str, message: str) -> Finding:
    return Finding("", f"{name}_failed", "alert", message)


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
