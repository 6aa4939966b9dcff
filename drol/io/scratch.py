"""This process's folder for temporary copies of rows. One that a killed process left goes at the next run."""

import atexit
import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from drol.io.locks import file_lock, is_held

_PREFIX = "drol-rows-"


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_own_folder()))


@cache
def _own_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"{_PREFIX}{uuid.uuid4().hex}"
    lock = file_lock(folder.with_suffix(".lock"))
    lock.acquire()  # first, so that no one finds the folder without an owner
    folder.mkdir(mode=0o700)
    atexit.register(lock.release)
    atexit.register(_remove, folder)
    return folder


def clear_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/"):
        with suppress(OSError):  # another process may be clearing it too
            if folder.lstat().st_uid == os.getuid() and not is_held(folder.with_suffix(".lock")):
                _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
