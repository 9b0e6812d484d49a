"""Recognises the addresses that a proxy cannot reach. Mirrors clients/cpp/loopback.cc."""

import ipaddress
import re


def _extract_host(endpoint: str) -> str:
    """Accepts HOST, HOST:PORT, [IPV6], [IPV6]:PORT and IPV6."""
    if endpoint.startswith("["):
        return endpoint[1:].partition("]")[0]
    return endpoint.partition(":")[0] if endpoint.count(":") == 1 else endpoint


def _is_loopback_endpoint(endpoint: str) -> bool:
    host = _extract_host(endpoint).removesuffix(".").lower()
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    if isinstance(ip, ipaddress.IPv6Address):
        ip = ip.ipv4_mapped or ip
    # A connection to the unspecified address, 0.0.0.0 or ::, also goes to this host.
    return ip.is_loopback or ip.is_unspecified


def is_loopback_address(address: str) -> bool:
    """Returns whether the gRPC target `address` names only this host."""
    # The forms with a scheme are dns:[//AUTHORITY/]ENDPOINT, and ipv4: or ipv6: with a list.
    endpoints = re.sub("^(dns|ipv4|ipv6):(.*/)?", "", address).split(",")
    return all(map(_is_loopback_endpoint, endpoints))
