"""`accept`: declares one outage real or one held-back file right, or takes the former back."""

from dataclasses import replace
from datetime import datetime

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.commands.refresh import end_of_refresh, refresh_once
from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.ingest.conversion_outages import review_conversions
from gace_core.ingest.outages import review_again
from gace_core.model.labels import CLICK
from gace_core.model.live.outages import Outage
from gace_core.spark.progress import Summary
from gace_core.spark.timeline import local_day
from gace_core.warehouse.outages import in_words, name_of, store_outages, stored_outages
from gace_core.warehouse.state import State
from gace_core.warehouse.writing import committing_to


def accept(
    spark: SparkSession,
    config: Config,
    name: str,
    undo: bool = False,
    until: datetime | None = None,
) -> Summary:
    """`name` is an outage's, or the path of a held-back input. A live version is then refreshed."""
    end = end_of_refresh(config, until)
    summary = Summary()
    paths = []
    with committing_to(spark, config) as state:
        outages = stored_outages(state.warehouse)
        if outage := next((one for one in outages if name_of(one) == name.strip().lower()), None):
            summary += _decide(spark, config, state, outage, is_accepted=not undo)
        else:
            paths = [held.path for held in state.held_back if held.path == storage.canonical(name)]
            if undo or not paths:
                raise _unknown(name, undo, state, config.timezone)
        return summary + refresh_once(spark, config, end, paths) if state.live else summary


def _decide(
    spark: SparkSession, config: Config, state: State, outage: Outage, is_accepted: bool
) -> Summary:
    zone, decided = config.timezone, replace(outage, is_accepted=is_accepted)
    store_outages(spark, state.warehouse, [decided], replacing=[outage])
    if is_accepted:
        return Summary(notes=[f"Accepted: {in_words(outage, zone)}."])
    summary = Summary(
        notes=[
            f"No longer accepted: {in_words(outage, zone)}. A version that was trained on its rows "
            "still holds them, so train a new one."
        ]
    )
    # Later rows have been held against the accepted rate.
    first_day = local_day(outage.start, zone)
    if outage.label != CLICK:
        return summary + review_conversions(spark, config, first_day)
    return summary if outage.ad_ids else summary + review_again(spark, config, first_day)


def _unknown(name: str, undo: bool, state: State, zone: str) -> InputError:
    outages = [one for one in stored_outages(state.warehouse) if one.is_accepted == undo]
    choices = [in_words(outage, zone) for outage in outages]
    if undo:
        way = "To take an accepted file's rows out, use `gace forget --source`."
        heading = f"{name!r} is no accepted outage. {way}"
    else:
        heading = f"{name!r} is neither an outage's name nor a path that is held back."
        choices += [held.path for held in state.held_back]
    return InputError("\n  ".join([f"{heading} These are:" if choices else heading, *choices]))
