"""Refuses requests for a host name that the server has not been given."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import Receive, Scope, Send

PROBED_PATHS = ("/health", "/metrics")


class KnownHosts(TrustedHostMiddleware):
    """Kubernetes and Prometheus ask a pod by its address, which nobody knows in advance.

    A web page needs a name of its own to reach a private server, so an address opens no door.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") in PROBED_PATHS and _is_address(Headers(scope=scope).get("host", "")):
            await self.app(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(urlsplit(f"//{host}").hostname or ""))
    return False
