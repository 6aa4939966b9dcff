"""What every flow that writes does around its work: lock, tidy up, and alert on failure."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from drol.checks.drift import Finding
from drol.errors import DrolError, ServiceError
from drol.io.locks import writing
from drol.io.store import Store
from drol.parallel import serial_blas
from drol.project.config import Config, load_config
from tasks.alerts import DeliveryError, notify

log = logging.getLogger(__name__)

_enclosing: ContextVar[Config | None] = ContextVar("enclosing", default=None)


@contextmanager
def operation(config_path: str, name: str, *, private: bool = False) -> Iterator[Config]:
    """A subflow shares the config, the lock and the failure alert of the flow that called it.

    An error may quote a cell, so the alert of a `private` flow gives only its kind.
    """
    if enclosing := _enclosing.get():
        yield enclosing
        return
    config = load_config(config_path)
    token = _enclosing.set(config)
    try:
        with writing(config.workspace_path), serial_blas():
            try:
                yield config
            except DeliveryError:
                raise
            except Exception as error:
                cause = (
                    str(error)
                    if isinstance(error, (DrolError, ServiceError)) and not private
                    else f"{type(error).__name__}; see the run's log."
                )
                tell(
                    config,
                    [Finding("", f"{name}_failed", "alert", f"The {name} flow of {config.name} failed: {cause}")],
                )
                raise
            else:
                tell(config, [Finding("", f"{name}_failed", "ok", "")])
            finally:
                Store.of(config).clear_scratch()
    finally:
        _enclosing.reset(token)


def tell(config: Config, findings: Sequence[Finding]) -> None:
    """Notify, without letting a dead channel undo or hide the work that was done."""
    try:
        notify(config, findings)
    except (DrolError, ServiceError, OSError) as error:
        log.warning("%s", error)
