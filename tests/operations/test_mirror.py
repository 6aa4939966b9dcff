"""Whatever is done to MLflow, the next command that writes makes it agree with the workspace again."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from drol.io.registry.connection import prepare_local_store
from tests import samples
from tests.harness import forget_mlflow

ROWS = samples.target(start="2015-12-01", rows=3)


def champion(project):
    return project.registry.get_model_version_by_alias("test-t", "champion")


def delete_for_good(project):
    run = champion(project).run_id
    project.registry.delete_run(run)
    project.registry._tracking_client.store._hard_delete_run(run)  # as `mlflow gc` does


def rebuild(project):
    (project.folder / ".drol/mlflow.db").unlink()
    forget_mlflow()


HARM = {
    "version": lambda p: p.registry.delete_model_version("test-t", champion(p).version),
    "model": lambda p: p.registry.delete_registered_model("test-t"),
    "alias moved": lambda p: p.registry.set_registered_model_alias("test-t", "champion", "1"),
    "run": lambda p: p.registry.delete_run(champion(p).run_id),
    "run for good": delete_for_good,
    "experiment": lambda p: p.registry.delete_experiment("1"),
    "files": lambda p: shutil.rmtree(p.folder / ".drol/artifacts"),
    "database": rebuild,
}


@pytest.mark.parametrize("harm", HARM)
def test_it_is_repaired_and_a_rollback_finds_its_version_by_key(stored, harm):
    prepare_local_store(stored.config)
    aliases = set(stored.registry.get_registered_model("test-t").aliases)
    HARM[harm](stored)
    for command, label in (("promote", "2015-winter-forward"), ("rollback", "2015-autumn-forward")):
        stored.run(command, "t")
        assert stored.champion() == label
        assert stored.registry.get_run(champion(stored).run_id).info.lifecycle_stage == "active"
        assert stored.mlflow_model("test-t@champion").predict(ROWS) == pytest.approx(stored.predict(ROWS).prediction)
    model = stored.registry.get_registered_model("test-t")
    assert set(model.aliases) == aliases and "Weights and rewards by period" in model.description
    assert len(stored.registry.search_runs(["1"], "attributes.run_name = 't timeline'")) == 1


def test_a_users_own_alias_and_words_are_left_alone(stored):
    stored.registry.update_model_version("test-t", "1", "Signed off.")
    stored.registry.set_experiment_tag("1", "mlflow.note.content", "Ours.")
    stored.registry.set_registered_model_alias("test-t", "staging", "1")
    stored.run("retire", "t")
    assert int(stored.registry.get_registered_model("test-t").aliases["staging"]) == 1
    stored.run("retire", "t", "--undo")
    assert stored.registry.get_model_version("test-t", "1").description.endswith("\n\nSigned off.")
    assert stored.registry.get_experiment("1").tags["mlflow.note.content"].endswith("(#/models)\n\nOurs.")


def test_a_database_of_an_earlier_mlflow_is_upgraded(stored, monkeypatch):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    command.downgrade(_get_alembic_config(f"sqlite:///{stored.folder}/.drol/mlflow.db"), "-1")
    # MLflow adds missing tables by itself, but refuses a database that differs only in its columns.
    monkeypatch.setattr("mlflow.store.db.utils._all_tables_exist", lambda _: True)
    assert "Upgraded" in stored.run("rollback", "t").err
    assert stored.champion() == "2015-autumn-forward"


@pytest.mark.parametrize("fault", ["newer", "garbage"])
def test_a_database_that_cannot_be_opened_is_named_with_its_cure(stored, fault):
    database, history = stored.folder / ".drol/mlflow.db", stored.workspace.history
    if fault == "garbage":
        database.write_bytes(b"no database" * 999)
    else:
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    said = stored.run("rollback", "t", code=1).err
    assert f"move {database} away: `drol backfill` rebuilds it" in said and stored.workspace.history == history


def test_each_version_gives_one_true_account_and_each_run_has_a_name_of_its_own(stored):
    for command, serves, says in (
        ("promote", "winter", "Serves rows dated in 2015-summer"),
        ("rollback", "autumn", "It was rolled back"),
    ):
        stored.run(command, "t")
        versions = stored.registry.search_model_versions("name = 'test-t'")
        assert [v.tags["drol.build"] for v in versions if "Serves now" in v.description] == [f"2015-{serves}-forward"]
        assert any(says in version.description for version in versions)
        assert all("Trained on the sources' rows" in version.description for version in versions)
    stored.run("promote", "far")
    for version in stored.registry.search_model_versions("name = 'test-far'"):
        assert ("is poor" in version.description) == (version.tags["drol.overlap"] == "poor")
    names = [stored.registry.get_run(version.run_id).info.run_name for version in versions]
    assert len(set(names)) == len(names)
