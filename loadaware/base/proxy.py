"""Which addresses are this machine's, and which proxy the environment names for a URL, by kubectl's rules."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from requests.utils import get_environ_proxies


def is_loopback_host(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def is_local(url: str) -> bool:
    """A proxy would take such an address for its own."""
    return is_loopback_host(urlsplit(url).hostname or "")


def proxy_for(url: str) -> str | None:
    """From HTTPS_PROXY or HTTP_PROXY, unless NO_PROXY has the host, its domain or its IPv4 network."""
    proxy = None if is_local(url) else get_environ_proxies(url).get(urlsplit(url).scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
