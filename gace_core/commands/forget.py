"""`forget`: takes users, or the rows of one file, out of the warehouse."""

from pyspark.sql import SparkSession

from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.spark.progress import Summary
from gace_core.update.forgetting.files import forget_file
from gace_core.update.forgetting.users import forget_users
from gace_core.warehouse.migrations.steps import writing
from gace_core.warehouse.tables import Warehouse


def forget(
    spark: SparkSession, config: Config, users: str | None = None, source: str | None = None
) -> Summary:
    if bool(users) == bool(source):
        raise InputError("give either --users FILE or --source FILE")
    with writing(spark, Warehouse(config.warehouse)):
        if users:
            return forget_users(spark, config, users)
        return forget_file(spark, config, str(source))
