"""A table of vectors that the user brings."""

from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gace_core.config import Config
from gace_core.errors import InputError
from gace_core.evaluate.methods.transductive import Transductive
from gace_core.ingest.rows import Validator
from gace_core.ingest.sources import SourceFile, list_files
from gace_core.ingest.stage import read_every_row


def vector_files(config: Config, name: str) -> list[SourceFile]:
    return list_files(Validator(config.evaluation.vectors[name], config.timezone), {})


def read_vectors(spark: SparkSession, config: Config, name: str, cleanup: ExitStack) -> DataFrame:
    """ad_id and embedding. Any fault stops the job: a baseline with holes would lose unfairly."""
    source = config.evaluation.vectors[name]
    rows, _ = read_every_row(spark, config, source, cleanup)
    vectors = rows.select("ad_id", "embedding").distinct()
    for repeated in vectors.groupBy("ad_id").count().where("count > 1").head(1):
        raise InputError(
            f"{source.path}: column {source.columns.ad_id!r}: {repeated.ad_id!r} has two vectors"
        )
    lengths = sorted(row[0] for row in vectors.select(F.size("embedding")).distinct().head(5))
    if len(lengths) != 1:
        raise InputError(
            f"{source.path}: column {source.columns.embedding!r} must hold vectors of one length; "
            f"it has the lengths {lengths}"
        )
    return vectors


class OwnVectors(Transductive):
    """An ad's vector is the same in every view; an ad without one gets its neighbours' mean."""

    hides_own_vector = False

    def prepare(self, spark: SparkSession) -> None:
        source = self.data.config.evaluation.vectors[self.name]
        with ExitStack() as cleanup:
            given = read_vectors(spark, self.data.config, self.name, cleanup)
            # Spark cannot tell the vectors' size in memory, and might broadcast them.
            matched = given.hint("merge").join(self.data.nodes(spark), "ad_id")
            if matched.isEmpty():
                raise InputError(
                    f"{source.path}: column {source.columns.ad_id!r} names no known ad"
                )
            self.keep(matched.selectExpr("ad_index", "embedding AS vector"))
