import numpy as np
import pandas as pd
import pytest

from tests import samples
from tests.browser import browser_page

SCRIPT = "<script>document.title='run'</script>"


@pytest.mark.parametrize("count", [5, 50])
def test_the_report_reads_offline_in_a_browser(make, count):
    slopes = dict(
        zip(
            [SCRIPT, *(f"site {n}" for n in range(count - 1))],
            np.random.default_rng(0).normal(1, 0.7, (count, 3)),
            strict=True,
        )
    )
    options = {"rows": 184, "step": "D"}
    project = make(pd.concat([samples.sources(slopes, **options), samples.target(**options)]), sources=list(slopes))
    project.run("backfill")
    project.run("evaluate")
    path, weights = project.run("report").json["report"], project.weights()["2015-summer", "t"]
    with browser_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(f"file://{path}")
        assert fetched == [f"file://{path}"]
        assert page.title() == "test · drol report" and SCRIPT in page.text_content("#overlap")
        assert "for one pooled model" in page.inner_text(".verdict")
        assert page.locator("#rewards polyline").count() == 5
        heaviest = page.locator("#mix tr", has=page.get_by_text(weights.idxmax(), exact=True))
        assert heaviest.locator("td").inner_text() == f"{weights.max():.2f}"
        pooling = project.run("weights").json[-1]["pooling"]
        assert page.locator("#mix tfoot td").inner_text() == f"{pooling:.2f}"
        assert page.locator("#history .bar").count() == 2 * min(count, 8)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    (run,) = project.registry.search_runs(["1"], "attributes.run_name = 'report'")
    assert [file.path for file in project.registry.list_artifacts(run.info.run_id)] == ["test.html"]
