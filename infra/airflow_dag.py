"""gace's schedules for Airflow 3, which needs nothing of gace in its own environment.

Set the Airflow variables `gace_config` (the configuration's path) and `gace_command`: the path of
`gace`, or for a cluster `/path/to/infra/submit MASTER`.
"""

from datetime import timedelta

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Param
from airflow.timetables.trigger import CronTriggerTimetable

# The configuration's `timezone`, so that a run's day has ended there.
TIMEZONE = "UTC"
SHARED = {
    "start_date": pendulum.datetime(2020, 1, 1, tz=TIMEZONE),
    # One night makes up for all that were missed.
    "catchup": False,
    "max_active_runs": 1,
    # A retry also outwaits another DAG's lock on the warehouse.
    "default_args": {"retries": 3, "retry_delay": timedelta(minutes=30)},
}


def at(cron: str) -> CronTriggerTimetable:
    """With `create_cron_data_intervals`, a plain string would date a run by the one before it."""
    return CronTriggerTimetable(cron, timezone=TIMEZONE)


def gace(command: str, options: str = "", **variables: str) -> BashOperator:
    """Values travel as environment variables, so that the shell never reads them as code."""
    return BashOperator(
        task_id=command,
        bash_command=f'$GACE_COMMAND {command} "$GACE_CONFIG" {options}',
        env={
            "GACE_COMMAND": "{{ var.value.gace_command }}",
            "GACE_CONFIG": "{{ var.value.gace_config }}",
            **variables,
        },
        append_env=True,
        # gace has refused a candidate. The live version stays, and a retry would end alike.
        skip_on_exit_code=3,
    )


with DAG(
    "gace_nightly",
    schedule=at("0 2 * * *"),
    params={"accept": Param(False, type="boolean", description="Publish an unusual night")},
    user_defined_macros={
        "eve": lambda run: (
            pendulum.instance(run.logical_date or run.run_after)
            .in_timezone(TIMEZONE)
            .subtract(days=1)
            .to_date_string()
        )
    },
    **SHARED,
):
    gace("nightly", '--date "$DAY" {{ "--accept" if params.accept }}', DAY="{{ eve(dag_run) }}")

# For `refresh.every: 1h`. The next run is its retry.
with DAG(
    "gace_refresh",
    schedule=at("10 * * * *"),
    is_paused_upon_creation=True,
    **SHARED | {"default_args": {}},
):
    gace("refresh")

# After the night, which has counted the day's rows.
with DAG("gace_warm_start", schedule=at("0 5 * * *"), is_paused_upon_creation=True, **SHARED):
    gace("train-ctr", "--warm-start") >> gace("promote")

# Only this renews the encoder and the vocabularies.
with DAG("gace_retrain", schedule=at("0 8 * * 0"), is_paused_upon_creation=True, **SHARED):
    gace("train-ctr") >> gace("promote")
