"""Has Spark reach S3 as Python's client does: at its address and region, with its credentials."""

from typing import Any

from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.errors import InputError
from gace_core.spark import setup

S3_CLASS = "org/apache/hadoop/fs/s3a/S3AFileSystem.class"
# Keys in Hadoop's own settings, and then AWS's chain: variables, web identity, profile and role.
PROVIDERS = (
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider",
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
)


def connect_to_s3(spark: SparkSession) -> None:
    """Set Hadoop's S3 keys, apart from those that the user or the cluster has set."""
    jvm: Any = spark._jvm
    if not jvm.Thread.currentThread().getContextClassLoader().getResource(S3_CLASS):
        raise InputError(
            "this Spark cannot reach S3: run `infra/install --s3`, or give spark-submit "
            f"`--packages {setup.s3_package()}` (in the version of its Hadoop)"
        )
    wanted = {
        "fs.s3a.aws.credentials.provider": ",".join(PROVIDERS),
        "fs.s3a.endpoint.region": storage.s3_region(),
        "fs.s3a.endpoint": storage.s3_endpoint(),
        "fs.s3a.path.style.access": storage.s3_endpoint() and "true",
    }
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    for key, value in wanted.items():
        if value and set(hadoop.getPropertySources(key) or []) <= {"core-default.xml"}:
            hadoop.set(key, value)
