# Deployments for your own Prefect server and a process worker that has drol installed:
#   DROL_CONFIG=/path/to/drol.yaml prefect deploy --all
# `drol deployments` writes this file for one config, with its schedules and time zone.
name: drol
pull:
- prefect.deployments.steps.set_working_directory:
    directory: /
deployments:
- name: drol-retrain
  entrypoint: flows.training.retrain
  parameters:
    config: '{{ $DROL_CONFIG }}'
  schedules:
  - cron: 0 3 * * *
    timezone: UTC
  work_pool:
    name: drol
    job_variables:
      env:
        PYTHONSAFEPATH: '1'
- name: drol-monitor
  entrypoint: flows.monitoring.monitor
  parameters:
    config: '{{ $DROL_CONFIG }}'
    scheduled: true
  schedules:
  - cron: 0 6 * * *
    timezone: UTC
  work_pool:
    name: drol
    job_variables:
      env:
        PYTHONSAFEPATH: '1'
- name: drol-onboard
  entrypoint: flows.onboarding.onboard
  parameters:
    config: '{{ $DROL_CONFIG }}'
  schedules: []
  work_pool:
    name: drol
    job_variables:
      env:
        PYTHONSAFEPATH: '1'
- name: drol-run
  entrypoint: flows.training.run
  parameters:
    config: '{{ $DROL_CONFIG }}'
  schedules: []
  work_pool:
    name: drol
    job_variables:
      env:
        PYTHONSAFEPATH: '1'
- name: drol-backfill
  entrypoint: flows.training.backfill
  parameters:
    config: '{{ $DROL_CONFIG }}'
  schedules: []
  work_pool:
    name: drol
    job_variables:
      env:
        PYTHONSAFEPATH: '1'
