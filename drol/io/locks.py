"""One writer at a time. The system releases a lock when its holder dies, so none goes stale."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from drol.errors import ConfigError, ServiceError

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 6 * 3600


def file_lock(path: Path) -> FileLock:
    """The process's one lock object for `path`, so that nested holders do not block each other."""
    return FileLock(path, is_singleton=True, thread_local=False)


@contextmanager
def writing(workspace: Path) -> Iterator[None]:
    try:
        workspace.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds copies of rows
    except OSError as error:
        raise ConfigError(f"The workspace {workspace} cannot be created: {error.strerror}.") from None
    lock = file_lock(workspace / "writer.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.warning("Another run is writing to %s. Waiting for it to end.", workspace)
        try:
            lock.acquire(timeout=_PATIENCE_SECONDS)
        except Timeout:
            raise ServiceError(f"Another run has held {workspace} for hours. Check it, then try again.") from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Whether another process holds the lock."""
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
