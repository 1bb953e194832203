"""Google Cloud Storage. Every client finds the application's default credentials by itself."""

import json
import os

import fsspec

from gace_core.storage.stores.base import Bucket


def emulator_address() -> str | None:
    """Return the server that Google's own variable names. It is sent no credentials."""
    address = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    if not address:
        return None
    return address if "://" in address else f"http://{address}"


class GoogleBucket(Bucket):
    package = "gcsfs"
    extra = "gcs"
    tag_field = "generation"

    def filesystem(self) -> fsspec.AbstractFileSystem:
        # The package's default class would ask a second service for each bucket's layout.
        from gcsfs.core import GCSFileSystem

        emulator = emulator_address()
        token = "anon" if emulator else None
        return GCSFileSystem(token=token, endpoint_url=emulator, use_listings_cache=False)

    def delta_options(self) -> dict[str, str | None]:
        if not (emulator := emulator_address()):
            return {}
        # Given no account at all, delta-rs would ask Google's metadata server for a token.
        blank = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        account = blank | {"gcs_base_url": emulator, "disable_oauth": True}
        return {"google_service_account_key": json.dumps(account), "allow_http": "true"}

    def client_errors(self) -> tuple[type[Exception], ...]:
        from gcsfs.retry import HttpError
        from google.auth.exceptions import GoogleAuthError

        return (HttpError, GoogleAuthError)

    def is_denial(self, error: Exception) -> bool:
        return str(error).startswith("Forbidden")

    def write_if(self, path: str, content: bytes, tag: str | None) -> str:
        with self.reaching(path) as client:
            # Generation 0 stands for a file that is absent.
            written = client.pipe_file(path, content, if_generation_match=int(tag or 0))
        return str(written["generation"])
