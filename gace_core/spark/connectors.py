"""Has Spark reach an object store as Python's client does: at its address, with its credentials."""

import os
from collections.abc import Iterable
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from gace_core import storage
from gace_core.errors import InputError
from gace_core.spark.setup import CONNECTORS
from gace_core.storage.stores import AzureContainer, Bucket, GoogleBucket
from gace_core.storage.stores.google import emulator_address
from gace_core.storage.stores.s3 import aws_settings

# Keys in Hadoop's own settings, and then AWS's chain: variables, web identity, profile and role.
AWS_PROVIDERS = (
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider",
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
)
AZURE_KEY = "AZURE_STORAGE_ACCOUNT_KEY"


def connect_to_stores(spark: SparkSession, paths: Iterable[str]) -> None:
    """Set Hadoop's keys for these paths, apart from those that the user or the cluster has set."""
    for bucket in {storage.bucket_of(path) for path in paths if storage.is_remote(path)}:
        hadoop = spark.sparkContext._jsc.hadoopConfiguration()
        _require_connector(spark._jvm, hadoop, bucket)
        for key, value in _hadoop_settings(bucket).items():
            if value and set(hadoop.getPropertySources(key) or []) <= {"core-default.xml"}:
                hadoop.set(key, value)


def _require_connector(jvm: Any, hadoop: Any, bucket: Bucket) -> None:
    try:
        jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(bucket.scheme, hadoop)
    except Py4JJavaError:
        version = jvm.org.apache.hadoop.util.VersionInfo.getVersion()
        connector = CONNECTORS[bucket.extra]
        package = connector.package.format(hadoop=version)
        way = f"the shaded JAR of {package}" if connector.is_shaded else f"`--packages {package}`"
        raise InputError(
            f"this Spark cannot reach {bucket.scheme}://: run `infra/install --{bucket.extra}`, "
            f"or give spark-submit {way}"
        ) from None


def _hadoop_settings(bucket: Bucket) -> dict[str, str | None]:
    if isinstance(bucket, GoogleBucket):
        if emulator := emulator_address():
            return {"fs.gs.auth.type": "UNAUTHENTICATED", "fs.gs.storage.root.url": f"{emulator}/"}
        return {"fs.gs.auth.type": "APPLICATION_DEFAULT"}
    if isinstance(bucket, AzureContainer):
        # Hadoop looks the variable up, so the key itself is in no event log and not in Spark's UI.
        key = f"${{env.{AZURE_KEY}}}" if AZURE_KEY in os.environ else None
        return {f"fs.azure.account.key.{bucket.account_host}": key}
    aws = aws_settings()
    return {
        "fs.s3a.aws.credentials.provider": ",".join(AWS_PROVIDERS),
        "fs.s3a.endpoint.region": aws.region,
        "fs.s3a.endpoint": aws.endpoint,
        "fs.s3a.path.style.access": aws.endpoint and "true",
    }
