import json
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from drol import limits
from tests import samples
from tests.harness import CONFIG, ROOT, Project, shell

ROWS = samples.network()


class Federation:
    """Each party has a folder with only its own rows. They share nothing but the exchange folder."""

    def __init__(self, make, rows=ROWS, **config):
        config = {"period": "all", **config}
        self.parties = {site: make(own, **config) for site, own in rows.groupby("site")}
        self.hub = make(**config)
        self.folder = self.hub.folder / "exchange" / "all"

    def step(self, name, sites):
        exchange = ["--exchange", self.folder.parent]
        return [self.parties[site].run("federate", name, "--site", site, *exchange) for site in sites]

    def all_steps(self, targets="t"):
        return self.step("fit", "abc") + self.step("summarise", targets) + self.step("correct", "abc")

    def configure(self, **changes):
        for project in (*self.parties.values(), self.hub):
            project.configure(**changes)

    def turns(self):
        return {
            (row["site"], row["step"]) for row in self.hub.run("federate", "status").json if row["state"] == "to do"
        }

    def weights(self):
        self.hub.run("federate", "combine")
        return self.hub.weights()


def central(make, **config):
    project = make(
        ROWS,
        period="all",
        **{"targets": ["s", "t"], **config, "model": {"density_ratio": "moments", **config.get("model", {})}},
    )
    project.run("run")
    return project.weights()


def test_turns_pass_and_only_what_must_is_redone(make):
    federation = Federation(make, sources=["a", "b"], targets=["t"])
    assert federation.turns() == {("a", "fit"), ("b", "fit")}
    federation.step("fit", "ab")
    assert federation.turns() == {("t", "summarise")}
    federation.step("summarise", "t")
    assert federation.turns() == {("a", "correct"), ("b", "correct")}
    federation.step("correct", "ab")
    assert federation.turns() == set()

    federation.configure(sources=["a", "b", "c"])
    assert federation.turns() == {("c", "fit")}
    federation.step("fit", "c")
    assert "summary.t.drol is stale" in federation.hub.refused("federate", "combine")
    federation.step("summarise", "t")
    assert "correction.a.t.drol is stale" in federation.hub.refused("federate", "combine")
    federation.step("correct", "abc")

    federation.configure(targets=["s", "t"])
    federation.step("summarise", "s")
    assert [[name[-9:] for name in ran.json["files"]] for ran in federation.step("correct", "ab")] == [
        [".a.s.drol"],
        [".b.s.drol"],
    ]
    assert "c sent no correction" in str(federation.hub.run("federate", "combine").json["models"][0]["notes"])
    federation.step("correct", "c")
    assert federation.weights().to_numpy() == pytest.approx(central(make).to_numpy(), abs=1e-8)

    left = {"sources": ["a", "c"], "model": {"prior": {"radius": 0.05}}}
    federation.configure(**left)
    assert federation.turns() == set()
    assert federation.weights().to_numpy() == pytest.approx(central(make, **left).to_numpy(), abs=1e-8)
    federation.hub.run("report")
    assert len(federation.hub.mlflow_model("test-t@champion").predict(ROWS)) == len(ROWS)


def test_no_marker_value_leaves_a_site(make):
    rows = ROWS.assign(kind=np.where(ROWS.u > 0, "wet", "dry"), patient=[f"ZEBRA-{n // 2}" for n in range(len(ROWS))])
    markers = []
    for _, own in rows.groupby("site"):
        # Extremes that a minimum or maximum would give away, ordinary values that a split might, and a rare category.
        for row, (column, value) in zip(
            own.index,
            [("u", 918273.645), ("v", -564738.291), ("y", 737373.737), ("w", 0.13572468), ("y", 0.24681357)],
            strict=False,
        ):
            rows.loc[row, column] = value
            markers.append(str(abs(value))[:-1])
        rows.loc[own.index[9], "kind"] = "ZEBRA"
    columns = {
        **CONFIG["columns"],
        "features": [*samples.FEATURES, "kind"],
        "categorical": ["kind"],
        "group": "patient",
    }
    federation = Federation(make, rows, columns=columns, model={"prior": {"center": "labels"}, "min_leaf_rows": 12})
    said = [ran.out + ran.err for ran in federation.all_steps()]
    files = sorted(federation.folder.iterdir())
    said += [file.read_text() for file in files] + [federation.hub.run("federate", "show", file).out for file in files]
    federation.parties["a"].configure(contract={"u": {"max": 100}})
    said.append(federation.parties["a"].refused("federate", "fit", "--site", "a"))
    text = "\n".join(said)
    assert len(files) == 7 and "wet" in text and "column 'u' has 1 values" in text
    assert [marker for marker in [*markers, "zebra"] if marker in text.lower()] == []
    assert set(re.findall(r'"detail": (.)', text)) == {"n"}  # null, though the prior is centred on labels
    assert min(int(count) for counts in re.findall(r"leaf_count=([\d ]+)", text) for count in counts.split()) >= 12


def test_one_patients_dose_and_three_patients_costs_change_no_file(make):
    def files(rows):
        federation = Federation(make, rows, model={"min_leaf_rows": 20})
        said = "".join(ran.err for ran in federation.all_steps())
        return said, {file.name: file.read_bytes() for file in federation.folder.iterdir()}

    plain = ROWS.assign(w=0.0, y=ROWS.y.mask(ROWS.site == "c", 0.0))
    marked = plain.copy()
    marked.loc[marked.index[marked.site == "t"][0], "w"] = 37.25
    marked.loc[marked.index[marked.site == "c"][:3], "y"] = [812.5, 4310.75, 95.25]
    said, sent = files(marked)
    assert sent == files(plain)[1] and "the rarest values of 'w' were concealed" in said


def test_faulty_files_are_refused_by_name(make, monkeypatch):
    federation = Federation(make)
    federation.all_steps()
    file, hub = federation.folder / "model.a.drol", federation.hub
    good = file.read_bytes()
    hub.run("federate", "combine")
    stored_model = next((hub.folder / ".drol/store/test/models").iterdir()).read_bytes()
    for content, cause in [
        (good.replace(b'"rows": 368', b'"rows": 369'), "checksum"),
        ((federation.folder / "model.b.drol").read_bytes(), "not the model of 'a'"),
        (stored_model, "not allowed"),
    ]:
        file.write_bytes(content)
        assert re.search(f"model.a.drol is refused: .*{cause}", hub.refused("federate", "combine"))
    file.write_bytes(good)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_EXCHANGE_BYTES", 1000)
        assert "model.a.drol is refused: it is larger than the limit" in hub.refused("federate", "combine")
    hub.configure(outcome_transform="log1p")
    assert "model.a.drol is refused: it was made with other columns or model settings" in hub.refused(
        "federate", "combine"
    )
    hub.configure(outcome_transform="none", model={"learner": {"name": "KNeighborsRegressor"}})
    assert "Only the default learner" in hub.refused("federate", "combine")
    source = federation.parties["a"]
    source.write(ROWS[ROWS.site == "a"][1:])
    assert "model.a.drol is stale" in source.refused(
        "federate", "correct", "--site", "a", "--exchange", federation.folder.parent
    )


def test_moments_out_of_reach_get_a_verdict(make):
    federation = Federation(make, ROWS.assign(v=ROWS.v + 6 * (ROWS.site == "t")))
    federation.all_steps()
    (model,) = federation.hub.run("federate", "combine").json["models"]
    assert model["overlap"] == "poor" and model["promotion"]["promoted"]
    assert "the target's moments are out of its reach; 'v'" in " ".join(model["notes"])


def test_beijing_parties_equal_the_central_run(make, public_data, tmp_path):
    whole = make()
    shutil.rmtree(whole.folder / "data"), whole.path.unlink()
    whole.run("example", "beijing", whole.folder, "--from", public_data / "beijing")
    whole.configure(targets=["Shunyi"], model={"density_ratio": "moments"})
    whole.run("run", "--period", "2015-winter")
    config, rows = yaml.safe_load(whole.path.read_text()), pd.read_parquet(whole.folder / "data/2015-winter.parquet")
    sources, options = config["sources"], ["--period", "2015-winter", "--exchange", tmp_path / "exchange"]
    for step, sites in (("fit", sources), ("summarise", ["Shunyi"]), ("correct", sources)):
        for site in sites:
            party = Project(tmp_path / site, rows[rows.station == site], **config)
            party.run("federate", step, "--site", site, *options)
    hub = make(**config)
    hub.run("federate", "combine", *options)
    assert np.abs(hub.weights() - whole.weights()).max() < 1e-8


def test_the_walk_through_runs_as_written(tmp_path, prefect):
    commands = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/federated.md").read_text(), re.DOTALL))
    shell("bash", "-ec", commands, cwd=tmp_path, PREFECT_API_URL=os.environ["PREFECT_API_URL"])
    risk = pd.read_csv(tmp_path / "study/risk.csv")
    assert len(risk) == 4000 and risk.prediction.between(0, 1).all()
    assert risk.prediction.corr(risk.creatinine) > 0.3


def test_parties_get_the_learned_level_and_lose_a_broken_source_but_share_no_model(make, webhook):
    rows = pd.concat(
        [
            samples.site_rows(site, samples.SLOPE, shift=shift)
            for site, shift in zip("abct", (-1, 0, 1, 1.5), strict=True)
        ]
    )
    rows["y"] -= rows.groupby("site").y.transform("mean")  # the features say nothing of a site's level
    federation = Federation(
        make, pd.concat([rows, rows[rows.site == "a"].assign(site="d", y=3.0)]), sources=list("abcd")
    )
    federation.step("fit", "abcd"), federation.step("summarise", "t"), federation.step("correct", "abcd")
    federation.hub.configure(alerts={"webhook": webhook.url})
    (model,) = federation.hub.run("federate", "combine").json["models"]
    assert (model["weights"]["d"], model["pooling"]) == (0, 0) and 0.4 < model["expected_rmse"] < 0.8
    assert ("d", "source_labels") in {(alert["site"], alert["check"]) for alert in webhook.received}
    out = federation.hub.predict(rows[rows.site == "t"])
    assert out.prediction.mean() == pytest.approx(0, abs=0.1)
    assert 0.85 < out.y.between(out.prediction_low, out.prediction_high).mean() < 0.97


def test_files_of_the_first_format_give_the_weights_that_they_did(make):
    """0.1.0 wrote them, with `weights.json`, for `samples.network(rows=120)`."""
    hub = Project.stored("exchange-1", make().folder)
    hub.run("federate", "combine")
    expected = [row["weight"] for row in json.loads((hub.folder / "weights.json").read_text())]
    assert hub.weights().to_numpy() == pytest.approx(expected, abs=1e-6)
    assert hub.predict(ROWS[ROWS.site == "t"]).prediction.corr(ROWS.y[ROWS.site == "t"].reset_index(drop=True)) > 0.8
