"""Amazon S3, and the stores that speak its protocol."""

import os
from functools import cache, cached_property

import fsspec

from gace_core.storage.stores.base import Bucket


class AwsSettings:
    """The settings that AWS's usual chain finds. Each client alone would overlook some."""

    def __init__(self) -> None:
        import botocore.session

        # The session keeps its credentials, and renews them only when they expire.
        self.session = botocore.session.get_session()
        self.region = os.environ.get("AWS_REGION") or self.session.get_config_variable("region")
        self.client = self.session.create_client("s3", self.region)
        self.bucket_regions: dict[str, str | None] = {}

    @cached_property
    def endpoint(self) -> str | None:
        """The address that a variable or the profile names in place of Amazon's own."""
        from botocore.config import Config

        unconfigured = Config(ignore_configured_endpoint_urls=True)
        usual = self.session.create_client("s3", self.region, config=unconfigured)
        endpoint = self.client.meta.endpoint_url
        return None if endpoint == usual.meta.endpoint_url else endpoint

    def region_of(self, bucket: str) -> str | None:
        """Return the region that the bucket itself names, or else the configured one."""
        from botocore.exceptions import ClientError

        if bucket not in self.bucket_regions:
            try:
                reply = self.client.head_bucket(Bucket=bucket)
            except ClientError as refusal:
                # A role that is limited to a prefix is refused, but still told the region.
                reply = refusal.response
            headers = reply["ResponseMetadata"]["HTTPHeaders"]
            self.bucket_regions[bucket] = headers.get("x-amz-bucket-region") or self.region
        return self.bucket_regions[bucket]


def aws_settings() -> AwsSettings:
    variables = ((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    return _aws_settings(os.getpid(), frozenset(variables))


@cache
def _aws_settings(_process: int, _variables: frozenset[tuple[str, str]]) -> AwsSettings:
    return AwsSettings()


class S3Bucket(Bucket):
    package = "s3fs"
    extra = "s3"
    tag_field = "ETag"

    def filesystem(self) -> fsspec.AbstractFileSystem:
        from gace_core.storage.stores.s3_client import S3Client

        region = {"region_name": aws_settings().region}
        return S3Client(use_listings_cache=False, client_kwargs=region)

    def delta_options(self) -> dict[str, str | None]:
        settings = aws_settings()
        # delta-rs follows no redirect to another region.
        options = {
            "aws_region": settings.region_of(self.host),
            "aws_endpoint_url": settings.endpoint,
            "aws_allow_http": "true",
        }
        if credentials := settings.session.get_credentials():
            keys = credentials.get_frozen_credentials()
            options["aws_access_key_id"] = keys.access_key
            options["aws_secret_access_key"] = keys.secret_key
            options["aws_session_token"] = keys.token
        return options

    def client_errors(self) -> tuple[type[Exception], ...]:
        from botocore.exceptions import BotoCoreError

        return (BotoCoreError,)

    def is_denial(self, error: Exception) -> bool:
        return isinstance(error, PermissionError)

    def write_if(self, path: str, content: bytes, tag: str | None) -> str:
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        with self.reaching(path) as client:
            bucket, key, _ = client.split_path(path)
            reply = client.call_s3("put_object", Bucket=bucket, Key=key, Body=content, **condition)
        return reply["ETag"]
