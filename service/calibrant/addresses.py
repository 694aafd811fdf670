"""Network addresses: which are this machine's own, and so must not go through a proxy."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """``host`` is a name or an address, perhaps with a port."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def may_use_proxy(url: str) -> bool:
    """A proxy would be handed the key, and would look for the service on its own machine."""
    host = urlsplit(url).netloc.rpartition("@")[2]
    return not (is_loopback(host) or host.partition(":")[0] == "0.0.0.0")
