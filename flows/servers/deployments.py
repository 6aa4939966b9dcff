"""The deployments, described once for both `drol up` and `prefect.yaml`."""

from typing import Any

import yaml

from drol.errors import ConfigError
from drol.names import slug
from drol.project.config import Config, Schedule

RUN_ENVIRONMENT = {"PYTHONSAFEPATH": "1"}
_HEADER = """\
# Deployments for your own Prefect server and a process worker that has drol installed:
#   {setup}prefect deploy --all
# `drol deployments` writes this file for one config, with its schedules and time zone.
"""


def describe(config: Config | None) -> list[dict[str, Any]]:
    """Deployments in `prefect.yaml`'s terms. Without a config: UTC, and the path in DROL_CONFIG."""
    schedule = config.schedule if config else Schedule()
    name, path = (slug(config.name), str(config.path)) if config else ("drol", "{{ $DROL_CONFIG }}")

    def deployment(kind: str, entrypoint: str, cron: str | None = None, **parameters: Any) -> dict[str, Any]:
        described = {
            "name": f"{name}-{kind}",
            "entrypoint": f"flows.{entrypoint}",
            "parameters": {"config": path, **parameters},
        }
        schedules = [{"cron": _checked(cron), "timezone": config.timezone if config else "UTC"}] if cron else []
        return {**described, "schedules": schedules}

    retrain = deployment("retrain", "training.retrain", schedule.retrain)
    if config and config.alerts.retrain:
        expect = [f"drol.alert.{check}" for check in ("source_fit", "weights", "reward")]
        retrain["triggers"] = [{"type": "event", "match": {"prefect.resource.id": f"drol.{name}"}, "expect": expect}]
        retrain["triggers"][0] |= {"parameters": {"config": path, "include_current": True}, "within": 3600}
    return [
        retrain,
        deployment("monitor", "monitoring.monitor", schedule.monitor, scheduled=True),
        deployment("onboard", "onboarding.onboard"),
        deployment("run", "training.run"),
        deployment("backfill", "training.backfill"),
    ]


def prefect_yaml(config: Config | None, pool: str = "drol") -> str:

    def work_pool() -> dict[str, Any]:  # a new one each time, or YAML would write aliases
        return {"name": pool, "job_variables": {"env": dict(RUN_ENVIRONMENT)}}

    document = {
        "name": slug(config.name) if config else "drol",
        # The code comes from the worker's installed drol. The root folder holds no module that could shadow it.
        "pull": [{"prefect.deployments.steps.set_working_directory": {"directory": "/"}}],
        "deployments": [{**deployment, "work_pool": work_pool()} for deployment in describe(config)],
    }
    setup = "" if config else "DROL_CONFIG=/path/to/drol.yaml "
    return _HEADER.format(setup=setup) + yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _checked(cron: str) -> str:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        return CronSchedule(cron=cron).cron
    except ValueError:
        raise ConfigError(
            f"schedule: {cron!r} is no cron expression. Write five fields, such as '0 6 * * *'."
        ) from None
