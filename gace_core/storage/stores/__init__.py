"""The object stores. Each kind says only what it does otherwise than the others."""

from importlib.util import find_spec

from gace_core.errors import InputError
from gace_core.storage.stores.azure import AzureContainer
from gace_core.storage.stores.base import Bucket
from gace_core.storage.stores.google import GoogleBucket
from gace_core.storage.stores.s3 import S3Bucket

# The schemes are those that Spark knows.
KINDS: dict[str, type[Bucket]] = {"s3a": S3Bucket, "gs": GoogleBucket, "abfss": AzureContainer}
OTHER_SPELLINGS = {"s3": "s3a", "gcs": "gs", "abfs": "abfss"}
PREFIXES = tuple(f"{scheme}://" for scheme in KINDS)


def bucket_of(path: str) -> Bucket:
    scheme, _, address = path.partition("://")
    kind = KINDS[scheme]
    if not find_spec(kind.package):
        raise InputError(f"{path} needs the package {kind.package}: install gace[{kind.extra}]")
    return kind(scheme, address.partition("/")[0])
