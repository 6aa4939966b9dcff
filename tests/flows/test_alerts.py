"""From a finding to a receiver, whatever the receiver does."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from drol.checks.findings import Finding
from drol.io import codec
from tasks import delivery
from tasks.alerts import DeliveryError, notify
from tests import samples
from tests.flows.test_monitoring import raised, recent
from tests.harness import web_server

NOW = datetime.now(UTC)
THREE = [Finding(site, "inputs", "alert", f"{site} broke") for site in "xyz"]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(delivery, "_WAITS", (0, 0))


@pytest.fixture
def hooked(make, webhook):
    return make(alerts={"webhook": webhook.url})


def sites(bodies):
    return "".join(body["site"] for body in bodies)


def test_a_continuing_condition_is_sent_once_and_again_after_it_clears(project, webhook):
    project.configure(
        alerts={"webhook": webhook.url, "apprise": [webhook.url.replace("http", "json")], "slack": webhook.url}
    )
    broken = recent("a", y=lambda y: y + 10)
    for rows, code, total in [(broken, 3, 3), (broken, 3, 3), (recent(), 0, 3), (broken, 3, 6)]:
        raised(project, rows, code, "--notify")
        assert len(webhook.received) == total
    assert (webhook.received[0]["site"], webhook.received[0]["check"]) == ("a", "source_fit")
    assert len(project.workspace.alerts.open("a")) == 1


def test_a_trial_file_neither_raises_nor_clears_an_alert(project, webhook):
    project.configure(alerts={"webhook": webhook.url})
    notify(project.config, [Finding("t", "inputs", "alert", "it broke")])
    before = project.workspace.alerts
    raised(project, recent("a", y=lambda y: y + 10))
    project.refused("monitor", project.folder / "absent.csv")
    assert project.workspace.alerts == before and len(webhook.received) == 1


def test_a_reminder_follows_after_a_month_and_text_stays_text(hooked, webhook):
    finding = Finding("<b>{{address}}</b>", "inputs", "alert", "{{address}} broke")
    for days in (0, 29, 31):
        notify(hooked.config, [finding], NOW + timedelta(days))
    assert [(alert["site"], alert["message"]) for alert in webhook.received] == [(finding.site, finding.message)] * 2
    assert [alert.since[:10] for alert in hooked.workspace.alerts.open(finding.site)] == [f"{NOW:%Y-%m-%d}"]


@pytest.mark.parametrize("status", [400, 302])
def test_a_refused_alert_is_set_aside_by_name_and_blocks_no_other(hooked, webhook, status):
    webhook.status, webhook.headers = lambda body: status if body["site"] == "x" else 200, {"Location": "/"}
    with pytest.raises(DeliveryError, match=f"set aside: inputs at x \\(HTTP {status}\\)"):
        notify(hooked.config, THREE)
    notify(hooked.config, [*THREE, Finding("w", "inputs", "alert", "")])
    assert (sites(webhook.rejected), sites(webhook.received)) == ("x", "yzw")


def test_an_alert_that_always_breaks_the_receiver_blocks_no_other_and_is_given_up(hooked, webhook):
    webhook.status = lambda body: 500 if body["site"] == "x" else 200
    for days, said in ((0, "1 alerts could not be delivered"), (8, "set aside: inputs at x")):
        with pytest.raises(DeliveryError, match=said):
            notify(hooked.config, THREE, NOW + timedelta(days))
    notify(hooked.config, THREE, NOW + timedelta(9))
    assert sites(webhook.received) == "yz"


def test_retry_after_is_waited_for_or_left_to_a_later_run(hooked, webhook):
    times = []
    webhook.status = lambda _: times.append(time.monotonic()) or (429 if len(times) in (1, 3) else 200)
    webhook.headers = {"Retry-After": "1"}
    notify(hooked.config, THREE[:1], NOW)
    assert times[1] - times[0] >= 1
    webhook.headers = {"Retry-After": "3600"}
    for minutes in (0, 59):
        with pytest.raises(DeliveryError, match="2 alerts could not be delivered"):
            notify(hooked.config, THREE, NOW + timedelta(minutes=minutes))
    assert len(times) == 3
    notify(hooked.config, THREE, NOW + timedelta(minutes=61))
    assert sites(webhook.received) == "xyz"


def test_a_new_channel_hears_of_open_alerts_at_the_next_run(make, webhook):
    project, first = make(), webhook.url.replace("http", "json")
    notify(project.config, THREE)
    notify(project.config, [Finding("y", "inputs", "ok", "")])
    project.configure(alerts={"apprise": [first]})
    notify(project.config, [])
    with web_server() as second:
        project.configure(alerts={"apprise": [second.url.replace("http", "json"), first]})
        for _ in range(2):
            notify(project.config, [])
        assert [body["message"] for body in (*webhook.received, *second.received)] == ["x broke", "z broke"] * 2


def test_a_failed_delivery_is_retried_kept_and_leaks_no_secret(project, webhook, monkeypatch):
    monkeypatch.setenv("HOOK", f"{webhook.url}/t0ps3cret")
    project.configure(alerts={"webhook": "${HOOK}"})
    webhook.status = 500
    ran = project.run("monitor", project.write(recent("a", y=lambda y: y + 10), "recent.csv"), "--notify", code=1)
    assert "could not be delivered (webhook: HTTP 500)" in ran.err and len(webhook.rejected) == 3
    project.run("report")
    stored = b"".join(path.read_bytes() for path in project.folder.rglob("*") if path.is_file())
    compressed = (project.folder / ".drol/store").rglob("*.drol")
    records = "".join(repr(codec.decode(path.read_bytes())) for path in compressed)
    assert "Labels no longer follow the model" in records
    assert b"t0ps3cret" not in stored + (records + ran.err).encode()
    webhook.status = 200
    project.run("monitor")
    assert [alert["check"] for alert in webhook.received] == ["source_fit"]


def test_a_failed_run_alerts_once_until_a_backfill_mends_it(make, webhook):
    project = make(samples.network(), contract={"u": {"max": 0}}, alerts={"webhook": webhook.url})
    project.refused("run")
    project.refused("run")
    (alert,) = webhook.received
    assert alert["check"] == "run_failed" and "column 'u'" in alert["message"]
    project.configure(contract={})
    project.run("backfill")
    assert not project.workspace.alerts.open("")
