"""Azure's Blob Storage and Data Lake Storage."""

from urllib.parse import urlsplit

import fsspec

from gace_core.errors import InputError
from gace_core.storage.stores.base import Bucket

TOKEN_SCOPE = "https://storage.azure.com/.default"


class AzureContainer(Bucket):
    """A container, whose host is `CONTAINER@ACCOUNT.dfs.core.windows.net`."""

    package = "adlfs"
    extra = "azure"
    tag_field = "etag"

    @property
    def account_host(self) -> str:
        return self.host.partition("@")[2]

    @property
    def account(self) -> str:
        return self.account_host.partition(".")[0]

    def filesystem(self) -> fsspec.AbstractFileSystem:
        client = fsspec.filesystem(
            "abfs", account_name=self.account, anon=False, use_listings_cache=False
        )
        # A connection string overrides the account, and would lead to a container of the same name.
        if (reached := client.service_client.account_name) != self.account:
            raise InputError(
                f"{self.scheme}://{self.host} is in the account {self.account}, but "
                f"AZURE_STORAGE_CONNECTION_STRING is for {reached}"
            )
        return client

    def delta_options(self) -> dict[str, str | None]:
        client = self.filesystem()
        address = urlsplit(client.service_client.url)
        options = {
            "azure_storage_endpoint": address._replace(query="").geturl().rstrip("/"),
            "azure_storage_account_key": getattr(
                client.service_client.credential, "account_key", None
            ),
            "azure_storage_sas_token": address.query,
            "allow_http": "true",
        }
        if client.sync_credential:
            options["azure_storage_token"] = client.sync_credential.get_token(TOKEN_SCOPE).token
        return options

    def client_errors(self) -> tuple[type[Exception], ...]:
        from azure.core.exceptions import AzureError

        return (AzureError,)

    def is_denial(self, error: Exception) -> bool:
        return getattr(error, "error_code", None) == "AuthorizationPermissionMismatch"

    def write_if(self, path: str, content: bytes, tag: str | None) -> str:
        from azure.core import MatchConditions

        unchanged = {"etag": tag, "match_condition": MatchConditions.IfNotModified}
        condition = unchanged if tag else {"overwrite": False}
        with self.reaching(path) as client:
            return client.pipe_file(path, content, **condition)["etag"]
