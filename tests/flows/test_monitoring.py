import re
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from drol.checks.findings import Finding
from drol.io import codec
from tasks import alerts
from tests import samples


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(alerts, "_WAITS", (0, 0, 0))


def recent(site=None, **changes):
    rows = samples.network(start="2016-06-01", rows=160, seed=5)
    return rows.assign(
        **{name: rows[name].mask(rows.site == site, change(rows[name])) for name, change in changes.items()}
    )


def raised(project, rows, code=3):
    found = project.run("monitor", project.write(rows, "recent.csv"), code=code).json
    return [(row["site"], row["check"], row["message"]) for row in found if row["status"] == "alert"]


def test_untouched_rows_pass_every_check(project):
    found = pd.DataFrame(project.run("monitor").json)
    assert set(found.status) == {"ok"} and set(found.check) == {"inputs", "source_fit", "weights", "reward"}
    assert raised(project, recent(), code=0) == []


def test_broken_inputs_are_ranked_by_their_effect(project):
    found = [
        row
        for row in raised(project, recent("t", w=lambda w: w + 4, u=lambda u: u * float("nan")))
        if row[1] == "inputs"
    ]
    assert [(site, message[:3]) for site, _, message in found] == [("t", "'w'"), ("t", "'u'")]
    effects = [float(message.split("predictions by ")[1].split()[0]) for _, _, message in found]
    assert effects[0] > effects[1] > 0


@pytest.mark.parametrize(("site", "check"), [("a", "source_fit"), ("t", "reward")])
@pytest.mark.parametrize("fault", [lambda y: y.to_numpy()[::-1], lambda y: y + 10])
def test_labels_that_no_longer_follow_the_model_alert(project, site, check, fault):
    assert [row[:2] for row in raised(project, recent(site, y=fault))] == [(site, check)]


def test_weights_that_move_predictions_alert(make):
    slopes = {"a": (2, 0, 0), "b": (0, 2, 0)}
    project = make(
        pd.concat([samples.sources(slopes, rows=2200, step="h"), samples.target(rows=2200, step="h")]),
        sources=list(slopes),
    )
    project.run("run")
    calm = samples.target(start="2015-06-01")
    ((_, check, message),) = raised(project, calm.assign(u=0.1 * calm.u).drop(columns="y"))
    assert check == "weights" and re.search(r"a goes from 0.[45]. to (0.9|1.0)|b goes from 0.[45]. to 0.0", message)


def test_no_recent_rows_is_unknown_never_ok(project):
    rows = pd.read_parquet(project.folder / "data/rows.parquet")
    project.write(rows[(rows.site != "t") | (rows.time < "2016-04-01")])
    assert [row["status"] for row in project.run("monitor").json if row["site"] == "t"] == ["unknown"]


def test_a_continuing_condition_is_sent_once_and_again_after_it_clears(project, webhook):
    project.configure(
        alerts={"webhook": webhook.url, "apprise": [webhook.url.replace("http", "json")], "slack": webhook.url}
    )
    broken = recent("a", y=lambda y: y + 10)
    for rows, code, total in [(broken, 3, 3), (broken, 3, 3), (recent(), 0, 3), (broken, 3, 6)]:
        raised(project, rows, code)
        assert len(webhook.received) == total
    assert (webhook.received[0]["site"], webhook.received[0]["check"]) == ("a", "source_fit")


def test_a_reminder_follows_after_a_month_and_text_stays_text(make, webhook):
    config, now = make(alerts={"webhook": webhook.url + "/secret"}).config, datetime.now(UTC)
    finding = Finding("<b>{{address}}</b>", "inputs", "alert", "{{address}} broke")
    for days in (0, 29, 31):
        alerts.notify(config, [finding], now + timedelta(days))
    assert [(alert["site"], alert["message"]) for alert in webhook.received] == [(finding.site, finding.message)] * 2


def test_a_failed_delivery_is_retried_kept_and_leaks_no_secret(project, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", f"{webhook.url}/t0ps3cret")
    project.configure(alerts={"webhook": "${HOOK}"})
    webhook.status = 500
    ran = project.run("monitor", project.write(recent("a", y=lambda y: y + 10), "recent.csv"), code=1)
    assert "could not be delivered (webhook: HTTP 500)" in ran.err and len(webhook.rejected) == 3
    project.run("report")
    stored = b"".join(path.read_bytes() for path in project.folder.rglob("*") if path.is_file())
    compressed = (project.folder / ".drol/store").rglob("*.drol")
    records = "".join(repr(codec.decode(path.read_bytes())) for path in compressed)
    assert "Labels no longer follow the model" in records
    assert b"t0ps3cret" not in stored + (records + ran.err).encode()
    webhook.status = 200
    raised(project, recent(), code=0)
    assert [alert["check"] for alert in webhook.received] == ["source_fit"]


def test_a_failed_run_alerts(make, webhook):
    project = make(samples.network(), contract={"u": {"max": 0}}, alerts={"webhook": webhook.url})
    project.refused("run")
    project.refused("run")
    (alert,) = webhook.received
    assert alert["check"] == "run_failed" and "column 'u'" in alert["message"]
