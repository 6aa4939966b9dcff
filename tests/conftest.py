import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Prefect reads its settings at import, so the shared server's address is fixed before any test module loads.
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_TRACKING", "MLFLOW_REGISTRY"))]:
    del os.environ[_name]

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or one worker's idle threads spin on the other's core

from flows.servers.services import flush_history, prefect_server  # noqa: E402
from tests import samples  # noqa: E402
from tests.harness import Project, forget_mlflow, free_port, unavailable, web_server  # noqa: E402

_HOME = tempfile.TemporaryDirectory()
_PORT = free_port()
os.environ.update(
    PREFECT_HOME=_HOME.name,
    PREFECT_API_URL=f"http://127.0.0.1:{_PORT}/api",
    PREFECT_LOGGING_LEVEL="CRITICAL",  # Prefect's own lines; drol's still reach a run's page
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Everything outside `flows/` is the fast tier, and may start no server."""
    for item in items:
        if not item.path.is_relative_to(Path(__file__).parent / "flows"):
            assert not {"prefect", "webhook"} & set(item.fixturenames), f"{item.nodeid} belongs in tests/flows"
            item.add_marker("fast")


@pytest.fixture(scope="session")
def prefect():
    """A real Prefect server on loopback."""
    with prefect_server(Project(_HOME.name).config, embedded=True, port=_PORT) as wait:
        wait()
        yield
        flush_history()


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    from drol.io.registry.connection import prepare_local_store

    project = Project(tmp_path_factory.mktemp("mlflow"))
    project.config.workspace_path.mkdir()
    prepare_local_store(project.config)
    return project.config.workspace_path / "mlflow.db"


@pytest.fixture
def make(tmp_path, prefect, empty_mlflow):
    """Makes projects. They start with an empty MLflow database, which is slow to create."""
    made = []

    def make_project(rows=None, **config):
        made.append(Project(tmp_path / f"project{len(made)}", rows, **config))
        (made[-1].folder / ".drol").mkdir()
        shutil.copy(empty_mlflow, made[-1].folder / ".drol")
        return made[-1]

    return make_project


@pytest.fixture(scope="session")
def trained(tmp_path_factory, prefect):
    """Spring 2015 to spring 2016, backfilled. Tests that change it use `project`."""
    project = Project(tmp_path_factory.mktemp("trained"), samples.network(rows=4 * 458))
    project.run("backfill")
    return project


@pytest.fixture
def project(trained, tmp_path):
    """A copy of `trained`, which is therefore also a moved workspace."""
    shutil.copytree(trained.folder, tmp_path / "copy")
    forget_mlflow()  # every copy has the same run IDs
    return Project(tmp_path / "copy")


@pytest.fixture
def stored(tmp_path):
    """A fitted workspace that needs no server. `tests/stored/make.py` shows its history."""
    return Project.stored("format-2", tmp_path)


@pytest.fixture
def webhook():
    with web_server() as server:
        yield server


@pytest.fixture(scope="session")
def public_data():
    if "DROL_TEST_DATA" not in os.environ:
        unavailable("DROL_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["DROL_TEST_DATA"]).resolve()
