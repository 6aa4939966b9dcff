"""What the commands share.

A command imports its flow inside `prefect_api`: Prefect reads the server's address at import, and the libraries
load while the server starts.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_YOUNG_OBJECTS = 50_000  # Prefect and MLflow make many that die young


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing makes millions of lasting objects, and the collector would scan them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.enable()


def absolute(location: str) -> str:
    """A location typed on the command line is relative to the working folder, not to the config."""
    return location if "://" in location else str(Path(location).expanduser().resolve())
