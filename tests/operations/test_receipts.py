"""When a training command may say that it has nothing to do."""

import os
from datetime import datetime, timedelta

import pytest

from drol.checks.findings import Finding
from drol.project.alerts import AlertLog
from flows.cli.receipts import Receipt
from flows.results import Result, Rows

SAID = Result({"fitted": 0}, [Rows([{"rmse": 0.5}], "title")], ["line"])


@pytest.fixture
def settled(stored, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL")
    receipt = Receipt(stored.config, "backfill")
    assert receipt.result() is None
    receipt.open()
    receipt.write(SAID, datetime.max)
    return stored


def first(project, pattern):
    return min(path for path in project.folder.glob(pattern) if path.is_file())


def flip_a_byte(path):
    """Its size and its time stay."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "data": lambda project: flip_a_byte(first(project, "data/*")),
    "new file": lambda project: project.write(project.rows[:50], "data/more.csv"),
    "config": lambda project: project.configure(model={"pooling": "none"}),
    "record": lambda project: flip_a_byte(first(project, ".drol/store/*/models/*")),
    "mlflow": lambda project: flip_a_byte(first(project, ".drol/mlflow.db")),
    "artifact": lambda project: first(project, ".drol/artifacts/**/MLmodel").unlink(),
    "killed run": lambda project: (project.folder / ".drol/running-test").touch(),
    "receipt": lambda project: flip_a_byte(first(project, ".drol/receipt-*")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_receipt_holds_until_anything_changes(settled, change):
    assert Receipt(settled.config, "backfill").result() == SAID
    CHANGES[change](settled)
    assert Receipt(settled.config, "backfill").result() is None


def test_it_is_for_one_request_until_a_time_and_never_hides_a_run_from_a_server(settled, monkeypatch):
    assert Receipt(settled.config, "run").result() is None
    for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "http://127.0.0.1:1")
            patch.setenv("PREFECT_HOME", str(settled.folder))
            assert Receipt(settled.config, "backfill").result() is None
    receipt = Receipt(settled.config, "backfill")
    receipt.open()
    receipt.write(SAID, datetime(2020, 1, 1))
    assert receipt.result() is None


def test_time_alone_unsettles_a_workspace_at_the_next_period_or_for_an_alert(stored):
    calendar, now = stored.config.calendar, stored.config.local_time()
    stored.store.put("alerts", AlertLog())
    assert stored.workspace.settled_until == calendar.start(calendar.containing(now) + 1)
    log = AlertLog().told([Finding("t", "overlap", "alert", "poor")], now.astimezone(), timedelta(30))
    stored.store.put("alerts", log)
    assert stored.workspace.settled_until < now + timedelta(hours=2)
