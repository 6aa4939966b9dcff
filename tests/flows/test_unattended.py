"""Schedules, alerts and onboarding on real servers, as `drol up` and as a team's own worker run them."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import takewhile
from operator import itemgetter
from urllib.parse import urlsplit

import pandas as pd
import psutil
import pytest
import requests
from mlflow import MlflowClient
from requests.adapters import HTTPAdapter, Retry

from drol.checks import verdict
from drol.io.workspace import Workspace
from drol.project.periods import Calendar
from flows.servers.services import answers
from tests import samples
from tests.browser import browser_page, is_readable_on_a_phone
from tests.harness import ROOT, Project, background, free_port, shell, until

NOW = datetime.now(UTC).replace(tzinfo=None)
CURRENT = Calendar().containing(NOW)
CLOSED = Calendar().name(CURRENT - 1)


@pytest.fixture
def live(tmp_path, webhook):
    """Rows from last season's start until now, and a stranger's modules beside the config."""
    start = Calendar().start(CURRENT - 1)
    options = {"start": start, "rows": (NOW - start).days * 12, "step": "2h"}
    project = Project(tmp_path, samples.network(**options), alerts={"webhook": "${HOOK}"})
    project.write(samples.target("new", **options).drop(columns="y"), "new.csv")
    for name in ("tasks.py", "flows.py"):
        (tmp_path / name).write_text("raise SystemExit('a stranger')")
    return project


class Api:
    def __init__(self, address):
        self.address, self.session = address, requests.Session()
        # As Prefect's own client does: a busy SQLite server answers 503.
        retries = Retry(status_forcelist=[503], allowed_methods=None, backoff_factor=0.5)
        self.session.mount("http://", HTTPAdapter(max_retries=retries))

    def post(self, path, **body):
        answer = self.session.post(f"{self.address}/{path}", json=body, timeout=60)
        answer.raise_for_status()
        return answer.json() if answer.content else None

    def deployment(self, kind):
        return next(found for found in self.post("deployments/filter") if found["name"].endswith(kind))

    def finished(self, kind):
        runs = self.post("flow_runs/filter", deployments={"id": {"any_": [self.deployment(kind)["id"]]}})
        ended = [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")]
        assert all(run["state_type"] == "COMPLETED" for run in ended), [run["state"]["message"] for run in ended]
        return ended

    def start(self, kind, **parameters):
        started = self.post(f"deployments/{self.deployment(kind)['id']}/create_flow_run", parameters=parameters)
        until(lambda: started["id"] in [run["id"] for run in self.finished(kind)])

    def fire_schedule(self, kind):
        """Give the deployment a schedule that is due in a few seconds, and wait for the scheduler to act on it."""
        due = datetime.now(UTC) + pd.Timedelta(seconds=25)
        schedule = {"cron": f"{due.minute} {due.hour} {due.day} {due.month} * {due.second}", "timezone": "UTC"}
        path = f"{self.address}/deployments/{self.deployment(kind)['id']}/schedules"
        self.session.post(path, json=[{"schedule": schedule, "active": True}], timeout=60).raise_for_status()
        assert until(lambda: self.finished(kind))[0]["auto_scheduled"]


def retrain_and_onboard(project, api, registry):
    api.fire_schedule("retrain")
    assert set(registry.get_registered_model("test-t").aliases) == {
        CLOSED,
        f"{Calendar().name(CURRENT)}-forward",
        "champion",
    }

    api.start("onboard", file=str(project.folder / "new.csv"))
    assert "champion" in registry.get_registered_model("test-new").aliases
    assert "models registered" in json.dumps(api.post("logs/filter"))


def alert_once(project, api, webhook):
    rows = project.rows
    recent = (rows.site == "a") & (rows.time > NOW - pd.Timedelta(days=31))
    project.write(rows.assign(y=rows.y + 10 * recent))
    for _ in range(2):
        api.start("monitor")
    # Depending on the date, the retrain that this alert starts may have a refit to hold back.
    sent = [(alert["site"], alert["check"]) for alert in webhook.received if alert["check"] != "promotion"]
    assert sent == [("a", "source_fit")]
    assert "t0ps3cret" not in json.dumps(api.post("logs/filter"))


def service(up, role):
    return next(child for child in psutil.Process(up.pid).children() if role in child.cmdline())


def kill_a_run(project, api, webhook, up):
    marker, runner = project.folder / ".drol/running-test", service(up, "runner")
    run = api.post(f"deployments/{api.deployment('backfill')['id']}/create_flow_run", parameters={})
    with Workspace(project.config).alerts_lock:  # it cannot end without this
        until(marker.exists)
        runner.children(recursive=True)[-1].kill()
    (artifact,) = until(lambda: api.post("artifacts/filter", flow_runs={"id": {"any_": [run["id"]]}}))
    assert "was killed" in artifact["data"]
    shell("drol", "monitor", cwd=project.folder, code=3, HOOK=webhook.url)  # it finds what the run left, too
    assert [alert["check"] for alert in webhook.received].count("backfill_failed") == 1 and not marker.exists()


def mlflow_agrees(page, project, addresses):
    status, weights = project.status()["t"], project.weights()[CLOSED, "t"]
    page.goto(f"{addresses['models']}/test-t")
    with page.expect_popup() as opened:
        page.get_by_text("Weights and rewards by period").click()
    figure = opened.value.frame_locator("iframe").locator("svg").first
    figure.wait_for()
    drawn = set(figure.locator("text").all_text_contents())
    assert {CLOSED, *weights.index, *(f"{weight:.2f}" for weight in weights if weight > 0.1)} <= drawn
    opened.value.close()
    page.goto(addresses["rewards"])
    page.frame_locator("iframe").get_by_text(CLOSED, exact=True).first.wait_for()
    page.goto(f"{addresses['models']}/test-t/versions/{status['model_version']}")
    page.get_by_text("Serves now, as the champion").wait_for()
    page.get_by_text(f"Expected RMSE: {verdict.figure(status['expected_rmse'])}").wait_for()


def prefect_agrees(page, project, api, addresses):
    (alert,) = project.status()["a"]["alerts"]
    monitor = f"{addresses['prefect']}/v2/runs/flow-run/{max(api.finished('monitor'), key=itemgetter('created'))['id']}"
    page.goto(f"{monitor}?tab=Logs")
    page.get_by_text(alert).wait_for()
    page.goto(f"{monitor}?tab=Artifacts")
    page.get_by_text("Checks: 1 alert").click()
    page.get_by_role("cell", name=alert).wait_for()
    until(lambda: all(run["name"].startswith("test ") for run in api.post("flow_runs/filter")))
    ended = {run["id"] for run in api.post("flow_runs/filter") if run["state_type"] == "COMPLETED"}
    for kind in ("artifacts", "logs"):
        assert all(api.post(f"{kind}/filter", **{kind: {"flow_run_id": {"any_": [run]}}}) for run in ended)
    assert "2015-winter" in api.deployment("-run")["parameter_openapi_schema"]["properties"]["period"]["description"]


def announced(up):
    return json.loads("".join(takewhile(lambda line: line != "}\n", up.stdout)) + "}")


FAST_SCHEDULER = {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": 2}


def test_drol_up(live, webhook):
    live.configure(alerts={"webhook": "${HOOK}", "retrain": True})
    command = ["drol", "up", "--host", "127.0.0.2", "--prefect-port", 0, "--mlflow-port", 0, "--json"]
    with background(
        *command, cwd=live.folder, stdout=subprocess.PIPE, HOOK=f"{webhook.url}/t0ps3cret", **FAST_SCHEDULER
    ) as up:
        addresses = announced(up)
        api = Api(addresses["prefect_api"])
        assert api.deployment("retrain")["schedules"][0]["schedule"]["cron"] == "0 3 * * *"
        retrain_and_onboard(live, api, MlflowClient(addresses["mlflow"], addresses["mlflow"]))
        alert_once(live, api, webhook)
        until(lambda: len(api.finished("retrain")) == 2)  # the alert's event started the second

        name = f"drol.example:{urlsplit(addresses['mlflow']).port}"  # as a browser on another machine would call it
        search = f"{addresses['mlflow']}/ajax-api/2.0/mlflow/experiments/search"
        for origin, status in ((f"http://{name}", 200), ("https://stranger.example", 403)):
            answer = requests.post(
                search, json={"max_results": 1}, headers={"Host": name, "Origin": origin}, timeout=60
            )
            assert answer.status_code == status

        with browser_page() as page:
            mlflow_agrees(page, live, addresses)
            prefect_agrees(page, live, api, addresses)
            page.goto(f"file://{live.run('report').json['report']}")
            assert live.status()["a"]["alerts"][0] in page.inner_text("#attention") and is_readable_on_a_phone(page)

        kill_a_run(live, api, webhook, up)
        os.kill(service(up, "prefect").pid, signal.SIGKILL)
        assert up.wait(90) == 1
        (alert,) = [alert for alert in webhook.received if alert["check"] == "server_stopped"]
        assert "The prefect service stopped" in alert["message"]
    assert not answers(f"{addresses['prefect_api']}/health") and not answers(f"{addresses['mlflow']}/health")
    assert (
        str(live.folder) not in subprocess.run("ls -l /proc/*/cwd", shell=True, capture_output=True, text=True).stdout
    )


@contextmanager
def team_servers(folder):
    prefect, mlflow = free_port(), free_port()
    env = {
        "PREFECT_HOME": folder,
        "PREFECT_API_URL": f"http://127.0.0.1:{prefect}/api",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_WORKER_QUERY_SECONDS": 1,
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow}",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        **FAST_SCHEDULER,
    }
    tracking = ["mlflow", "server", "--backend-store-uri", "sqlite:///team.db", "--port", mlflow, "--workers", 1]
    with (
        background("prefect", "server", "start", "--port", prefect, cwd=folder, **env),
        background(*tracking, cwd=folder, **env),
    ):
        until(lambda: answers(f"{env['PREFECT_API_URL']}/health") and answers(f"{env['MLFLOW_TRACKING_URI']}/health"))
        yield env


def test_prefect_deploy_with_a_worker(live, webhook, tmp_path_factory):
    from prefect.workers.process import ProcessWorker

    team = tmp_path_factory.mktemp("team")
    with team_servers(team) as env:
        api = Api(env["PREFECT_API_URL"])
        # Through the API, because `prefect work-pool create` has the server fetch a file from the internet.
        api.post(
            "work_pools/", name="drol", type="process", base_job_template=ProcessWorker.get_default_base_job_template()
        )
        shell(
            "prefect",
            "--no-prompt",
            "deploy",
            "--all",
            "--prefect-file",
            ROOT / "prefect.yaml",
            cwd=team,
            DROL_CONFIG=live.path,
            **env,
        )
        worker = ["prefect", "worker", "start", "--pool", "drol", "--type", "process"]
        with background(*worker, cwd=live.folder, HOOK=f"{webhook.url}/t0ps3cret", **env):
            retrain_and_onboard(live, api, MlflowClient(env["MLFLOW_TRACKING_URI"], env["MLFLOW_TRACKING_URI"]))


def test_a_teams_server_with_a_login_a_profile_and_many_deployments(tmp_path, webhook):
    port, home = free_port(), tmp_path / "home"
    project = Project(tmp_path / "project", samples.network(), alerts={"webhook": webhook.url})
    address, server = f"http://127.0.0.1:{port}/api", {"PREFECT_SERVER_UI_ENABLED": "false"}
    server |= {"PREFECT_HOME": tmp_path / "server", "PREFECT_SERVER_API_AUTH_STRING": "team:s3cret"}
    profile = home / ".prefect/profiles.toml"
    profile.parent.mkdir(parents=True)
    profile.write_text(f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{address}"\n')
    with background("prefect", "server", "start", "--port", port, cwd=tmp_path, **server):
        until(lambda: answers(f"{address}/health"))
        said = shell("drol", "up", cwd=project.folder, code=1, HOME=home).err
        assert "refuses the login" in said and "Traceback" not in said

        api = Api(address)
        api.session.auth = ("team", "s3cret")
        flow = api.post("flows/", name="other")["id"]
        for number in range(205):
            api.post("deployments/", name=f"a{number}", flow_id=flow)
        profile.write_text(f'{profile.read_text()}PREFECT_API_AUTH_STRING = "team:s3cret"\n')
        elsewhere = {"MLFLOW_TRACKING_URI": "http://127.0.0.1:1", "HOME": home}  # so that it starts no MLflow
        with background("drol", "up", "--json", cwd=project.folder, stdout=subprocess.PIPE, **elsewhere) as up:
            assert announced(up)["prefect_api"] == address
            up.send_signal(signal.SIGINT)
            assert up.wait(60) == 0 and not webhook.received
        with background("drol", "up", "--json", cwd=project.folder, stdout=subprocess.PIPE, **elsewhere) as up:
            announced(up)
            up.kill()
            assert "`drol up` was killed" in until(lambda: webhook.received)[0]["message"]
