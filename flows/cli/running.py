"""What the commands share: a Prefect server for as long as they need one, and quick imports."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from drol.project.config import Config


@contextmanager
def flow_runner(config: Config, prepare: Callable[[], object] = lambda: None) -> Iterator[Callable[..., Any]]:
    """Yields a function that runs a flow by name. Libraries load, and `prepare` runs, while the server starts."""
    from flows.servers.services import prefect_api

    with prefect_api(config) as wait:

        def run(name: str, *arguments: Any) -> Any:
            module, _, function = name.rpartition(".")
            with quick_imports():
                flow = getattr(import_module(f"flows.{module}"), function)
            prepare()
            wait()
            return flow(str(config.path), *arguments)

        yield run


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing makes millions of lasting objects, and the collector would scan them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def absolute(location: str) -> str:
    """A location typed on the command line is relative to the working folder, not to the config."""
    return location if "://" in location else str(Path(location).expanduser().resolve())
