"""Keeps the visitors without an id from being taken for one user."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from gace_core.model.measures import NO_GROUP
from gace_core.readers.values import NO_USER

# The SQL for a row's user, or for a visitor without an id a text of the row's own that is no id.
VISITOR = f"if(user_id = '{NO_USER}', concat(' ', xxhash64(ad_id, time)), user_id)"


def is_identified() -> Column:
    return F.col("user_id") != NO_USER


def user_group() -> Column:
    """Return the `user` of scored rows."""
    return F.when(is_identified(), F.xxhash64("user_id")).otherwise(NO_GROUP)
