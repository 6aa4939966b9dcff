"""The report in a browser, against what the commands say."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor

from drol.checks.verdict import figure
from tests import samples
from tests.browser import browser_page, cells, is_readable_on_a_phone
from tests.flows.test_monitoring import raised, recent

SCRIPT = "<script>document.title='run'</script>$x$"


@pytest.mark.parametrize("count", [5, 50])
def test_it_reads_offline_and_agrees_with_the_commands(make, count):
    names = [SCRIPT, *(f"site {n}" for n in range(count - 1))]
    slopes = dict(zip(names, np.random.default_rng(0).normal(1, 0.7, (count, 3)), strict=True))
    options = {"rows": 184, "step": "D"}
    targets = [samples.target(**options), samples.target("unlabelled " * 9, **options).drop(columns="y")]
    project = make(pd.concat([samples.sources(slopes, **options), *targets]), sources=names)
    tables = project.printed("backfill") + project.printed("status") + project.printed("weights")
    scores = pd.DataFrame(project.run("evaluate").json).groupby("method").rmse.mean()
    path, status = project.run("report").json["report"], project.status()["t"]
    weights = project.weights("--period", "2015-autumn-forward")["2015-autumn-forward", "t"]
    assert max(map(len, tables.splitlines())) <= 100 and figure(status["rmse"]) in tables
    with browser_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(f"file://{path}")
        assert [url for url in fetched if not url.startswith("data:")] == [f"file://{path}"]
        assert page.title() == "test · drol report" and SCRIPT in page.text_content("#sources")
        assert f"{datetime.now(UTC):%Y-%m}" in page.inner_text("#dated")

        _, _, error, pooled, constant, expected, period, model = cells(page, "#targets", "t")
        assert (error, expected, period) == (figure(status["rmse"]), figure(status["expected_rmse"]), "2015-summer")
        assert model == f"2015-autumn-forward, v{status['model_version']}"
        labels = project.rows.query("site == 't' and time >= '2015-06-01'")
        known = project.rows[project.rows.site.isin(names)]
        rival = LGBMRegressor(verbose=-1, n_jobs=1).fit(known[samples.FEATURES], known.y)
        assert constant == figure(samples.rmse(known.y.mean(), labels))
        assert float(pooled) == pytest.approx(samples.rmse(rival.predict(labels[samples.FEATURES]), labels), rel=0.03)
        for name, method in (("DRoL", "drol"), ("Pooled", "pooled"), ("Constant", "constant")):
            assert cells(page, "#methods", name)[1] == figure(scores[method])
        assert "2 periods: 2015-spring to 2015-summer" in page.inner_text("#evaluation")

        assert cells(page, "#target-0 .weights", weights.idxmax())[1] == f"{weights.max():.2f}"
        drawn = page.locator("#target-0 svg text").all_text_contents()
        assert {"Predicted", "Observed", "2015-spring", "2015-summer", "Serving now"} <= set(drawn)
        assert "Predicted y" in page.text_content("#target-1")
        assert is_readable_on_a_phone(page)
    (run,) = project.registry.search_runs(["1"], "attributes.run_name = 'report'")
    assert [file.path for file in project.registry.list_artifacts(run.info.run_id)] == ["test.html"]


def test_it_opens_with_what_is_wrong_now(project):
    rows = project.rows
    project.write(rows[(rows.site != "s") | (rows.time < "2016-04-01")])
    with browser_page() as page:

        def open_alerts(monitored, code=3):
            said = [message for _, check, message in raised(project, monitored, code, "--notify") if check == "inputs"]
            page.goto(f"file://{project.run('report').json['report']}")
            cards = page.locator("#attention article", has_text="t: a feature looks wrong")
            assert cards.locator("div > p:first-of-type").all_inner_texts() == said
            assert cards.locator("svg").count() == len(said)
            assert all(card.bounding_box()["y"] < 400 for card in cards.all())
            return said, cells(page, "#targets", "t")[1]

        assert open_alerts(recent("t", w=lambda w: w + 4))[1] == "Alert"
        assert "is typically 9" in open_alerts(recent("t", w=lambda w: w + 9.5))[0][0]
        assert "is missing" in open_alerts(recent("t", w=lambda w: w * np.nan))[0][0]
        assert open_alerts(recent(), 0) == ([], "To do")
        assert page.locator("#closed li", has_text="inputs at t").count() == 2
        assert "The last row is of 2016-03-31" in page.inner_text("#attention") and cells(page, "#targets", "s")
