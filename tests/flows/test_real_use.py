"""Installed as users install it, and run on public data as its publishers saved it."""

import io
import shutil
import sys
import sysconfig
import zipfile

import pandas as pd
import pytest

from tests.harness import ROOT, shell, web_server


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_beside_a_strangers_tasks_module(origin, tmp_path):
    if origin == "wheel":
        shell(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=ROOT)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        shutil.copytree(ROOT, tmp_path / "repository", ignore=shutil.ignore_patterns(".*", "tests", "demo", "results"))
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
        shell("sh", "-c", commit, cwd=tmp_path / "repository")
        requirement = f"git+file://{tmp_path}/repository"
    # A new environment that sees this one's libraries, but not its editable link to the checkout.
    shell(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "env/bin/python"
    shell(
        python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
        cwd=tmp_path,
    )
    work = tmp_path / "work"
    work.mkdir()
    assert str(tmp_path / "env") in shell(python, "-c", "import flows; print(flows.__file__)", cwd=work).out
    for name in ("tasks.py", "flows.py"):
        (work / name).write_text("raise SystemExit('a stranger')")
    if origin == "git":  # pip builds the same wheel from it, so one command will do
        assert "Wrote" in shell(tmp_path / "env/bin/drol", "example", "hospitals", ".", cwd=work).out
        return
    ran = shell(tmp_path / "env/bin/drol", "demo", ".", cwd=work)
    assert "18 model versions registered" in ran.out and "for one pooled model" in ran.out
    assert len(ran.err.splitlines()) < 20, ran.err


def test_beijing_downloads_backfills_and_beats_the_authors_code(make, public_data):
    inner, outer = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        for file in (public_data / "beijing").iterdir():
            archive.write(file, f"PRSA_Data_20130301-20170228/{file.name}")
    with zipfile.ZipFile(outer, "w") as archive:
        archive.writestr("PRSA2017_Data_20130301-20170228.zip", inner.getvalue())
    project = make()
    project.path.unlink()
    with web_server(outer.getvalue()) as server:
        project.run("example", "beijing", project.folder, "--from", f"{server.url}/data.zip")
    models = pd.DataFrame(project.run("backfill").json["models"])
    rewards = models[models.finished].groupby("period").realised_reward
    assert rewards.size().tolist() == [7] * 16 and len(project.versions()) == 112 + 7
    assert rewards.min().mean() >= 0.45 and rewards.mean().mean() >= 0.645  # rows with gaps included


SETS = {
    "seoul/temperature.csv": ("station", "Date", "Next_Tmax"),
    "seoul/temperature-semicolon.csv": ("station", "Date", "Next_Tmax"),
    "solar/Pasion et al dataset.csv": ("Location", "Date", "PolyPwr"),
    "beijing/PRSA_Data_[A-D]*": ("station", "year,month,day,hour", "PM2.5"),
}


def test_from_init_to_evaluate_on_unedited_files(make, public_data):
    weights = {}
    for name, (site, time, outcome) in SETS.items():
        project = make()
        project.path.unlink()
        project.run("init", public_data / name, "--site", site, "--time", time, "--outcome", outcome)
        project.run("validate")
        project.run("run")
        weights[name] = project.weights()
        if "semicolon" not in name:  # its weights must equal its twin's
            scores = pd.DataFrame(project.run("evaluate").json)
            assert scores[scores.method == "drol"].reward.mean() > 0
    assert weights["seoul/temperature.csv"].equals(weights["seoul/temperature-semicolon.csv"])


@pytest.mark.parametrize(
    ("name", "is_later"),
    [
        ("seoul/temperature.csv", lambda dates: dates.str.endswith("2017")),
        ("solar/Pasion et al dataset.csv", lambda dates: dates >= "20180701"),
    ],
)
def test_every_target_of_a_raw_file_is_served_on_later_rows_with_no_manual_step(make, public_data, name, is_later):
    site, time, outcome = SETS[name]
    rows, project = pd.read_csv(public_data / name, dtype=str), make()
    project.path.unlink()
    later = is_later(rows[time])
    project.run("init", project.write(rows[~later], "past.csv"), "--site", site, "--time", time, "--outcome", outcome)
    project.run("backfill")
    out = project.predict(rows[later].drop(columns=outcome), "later.csv")
    is_target = ~out[site].isin(project.config.sources).to_numpy()
    assert is_target.sum() > 1000 and out.prediction[is_target].notna().all()
    assert out.prediction[is_target].corr(rows[later][outcome].astype(float).reset_index(drop=True)) > 0.5
    assert all(row["model_period"] for row in project.status().values() if row["role"] == "target")
