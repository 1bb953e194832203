"""The interface that gace needs of an object store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import fsspec

from gace_core.errors import InputError


class StoreError(InputError, OSError):
    """A store cannot be reached, or has refused a request."""


class AccessDenied(StoreError, PermissionError):
    """The credentials are good, but not for this path."""


@dataclass(frozen=True)
class Bucket(ABC):
    scheme: str
    host: str

    package: ClassVar[str]
    """The one that brings the store's client."""
    extra: ClassVar[str]
    """The name of gace's extra with that package, and of the option of `infra/install`."""
    tag_field: ClassVar[str]
    """The field of a file's `info` that changes at every write."""

    @abstractmethod
    def filesystem(self) -> fsspec.AbstractFileSystem:
        """Return the client. It remembers no listing, since Spark writes there too."""

    @abstractmethod
    def delta_options(self) -> dict[str, str | None]:
        """Return the options with which delta-rs reaches the same place as the client."""

    @abstractmethod
    def client_errors(self) -> tuple[type[Exception], ...]:
        """Return what the client raises apart from OSError."""

    @abstractmethod
    def is_denial(self, error: Exception) -> bool:
        """Tell whether the credentials were accepted, but give no right to the path."""

    @abstractmethod
    def write_if(self, path: str, content: bytes, tag: str | None) -> str:
        """Write a file if it still has this tag, or without one if it is absent.

        Return the new tag.
        """

    @contextmanager
    def reaching(self, path: str) -> Iterator[fsspec.AbstractFileSystem]:
        """Give the client, and turn its failures into errors that name the path."""
        failures: tuple[type[Exception], ...] = (OSError, *self.client_errors())
        try:
            yield self.filesystem()
        except FileNotFoundError:
            raise
        except failures as error:
            kind = AccessDenied if self.is_denial(error) else StoreError
            raise kind(f"{path}: {' '.join(str(error).split())[:300]}") from error

    def exists(self, path: str) -> bool:
        with self.reaching(path) as client:
            # The client's own `exists` may take any failure for an absent file.
            try:
                client.info(path)
            except FileNotFoundError:
                return False
        return True

    def tag_of(self, path: str) -> str:
        with self.reaching(path) as client:
            return str(client.info(path)[self.tag_field])

    def uri_of(self, listed: str) -> str:
        """Return the path of a name as the client lists it, which begins with the bucket's."""
        return f"{self.scheme}://{self.host}/{listed.partition('/')[2]}"
