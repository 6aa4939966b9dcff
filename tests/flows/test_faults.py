import errno
import os
import shutil
import subprocess
from pathlib import Path
from unittest.mock import ANY

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tests import samples
from tests.harness import Project, background, forget_mlflow, free_port, shell, until

ROWS = samples.network()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, prefect):
    project = Project(tmp_path_factory.mktemp("unbroken"), ROWS)
    project.run("run")
    return project


def assert_same(project, unbroken):
    assert project.weights().equals(unbroken.weights())
    assert project.versions() == unbroken.versions()
    assert len(project.mlflow_model("test-t@champion").predict(ROWS)) == len(ROWS)


def test_a_full_disk_at_any_write_then_the_same_command(make, unbroken, monkeypatch):
    real, failures = os.fsync, 0
    for fail_from in range(0, 100, 3):
        project, writes = make(ROWS), iter(range(1000))

        def fsync(descriptor, fail_from=fail_from, writes=writes):
            if next(writes) >= fail_from:
                raise OSError(errno.ENOSPC, "No space left on device")
            real(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                assert "No space left" in project.run("run", code=1).err
            except AssertionError as error:
                assert "error:" not in str(error)
                break  # the run needs fewer writes than this
        failures += 1
        project.run("run")
        assert_same(project, unbroken)
    assert failures >= 6


@pytest.mark.parametrize(
    "call",
    ["log_batch", "log_artifacts", "create_model_version", "set_registered_model_alias", "log_text"],
)
def test_mlflow_failing_midway_then_the_same_command(make, unbroken, monkeypatch, call):
    project, real = make(ROWS), getattr(MlflowClient, call)

    def done_but_unanswered(*arguments, **options):
        real(*arguments, **options)
        raise MlflowException("connection lost")

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, call, done_but_unanswered)
        project.run("run", code=1)
    project.run("run")
    assert_same(project, unbroken)


def test_a_dead_mlflow_server_fails_loudly_and_loses_no_fit(make, monkeypatch):
    project = make(ROWS)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://user:hunter2@127.0.0.1:{free_port()}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        said = project.run("run", code=1).err
    assert "MLflow at http://127.0.0.1" in said and "hunter2" not in said
    assert project.run("run").json["fitted"] == 0


def test_a_kill_then_two_runs_at_once_on_a_new_workspace(tmp_path, unbroken):
    project = Project(folder := tmp_path / "like%20a?url", ROWS)
    (folder / "tasks.py").write_text("raise SystemExit('a stranger')")
    for moment in (".drol/prefect/prefect.db", ".drol/store/test/mixtures"):
        with background("drol", "run", cwd=folder) as killed:
            until((folder / moment).exists)
            killed.kill()
    with background("drol", "run", cwd=folder) as first, background("drol", "run", cwd=folder) as second:
        assert (first.wait(300), second.wait(300)) == (0, 0)
    again, server_log = shell("drol", "run", "--json", cwd=folder), folder / ".drol/logs/embedded.log"
    server_log.unlink()
    assert shell("drol", "run", "--json", cwd=folder).json == again.json and not server_log.exists()
    assert again.json["models"] == [{**model, "version": ANY} for model in unbroken.run("run").json["models"]]
    assert list(tmp_path.iterdir()) == [folder]  # no database lies where the name, read as a URL, would put it
    assert_same(project, unbroken)
    assert str(tmp_path) not in subprocess.run("ls -l /proc/*/cwd", shell=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("kind", ["models", "mixtures"])
def test_a_changed_byte_is_named_then_made_again(project, kind):
    rows = samples.target(start="2016-03-01")
    expected, versions = project.predict(rows), project.versions()
    build = project.build("2016-spring")
    name = {"models": build.models[1], "mixtures": build.target("t").mixture}[kind]
    path = Path(f"{project.store.location}/{name}.drol")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert path.name in project.refused("predict", project.folder / "new.parquet", "-o", project.folder / "out.csv")
    assert "checksum" in project.run("backfill").err
    assert project.predict(rows).equals(expected) and project.versions() == versions


def test_every_command_works_after_a_move(make, tmp_path):
    old = make(ROWS)
    old.run("run")
    moved = Project(shutil.move(old.folder, tmp_path / "a new place"))
    forget_mlflow()
    assert moved.run("backfill").json["registered"] == 0
    for command in ("validate", "weights", "evaluate", "monitor", "report"):
        moved.run(command)
    moved.run("rollback", "t")
    at = ROWS[ROWS.site == "t"]
    assert moved.mlflow_model("test-t@champion").predict(at) == pytest.approx(moved.predict(at).prediction.to_numpy())
    assert not old.folder.exists()


def test_bad_input_exits_2_without_a_traceback(tmp_path):
    ran = shell("drol", "run", cwd=tmp_path, code=2)
    assert ran.err.startswith("error: There is no config") and not ran.out


def test_a_damaged_copy_of_an_onboarded_file_is_named(project):
    project.run("onboard", project.write(samples.target("new"), "new.csv"))
    (copy,) = Path(project.store.location).glob("onboarded/*")
    copy.write_bytes(copy.read_bytes().replace(b"new", b"now", 1))
    assert f"{copy.name} does not match its checksum" in project.refused("run")
