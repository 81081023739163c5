"""Checks the address at which a worker may call a pod."""

from ipaddress import ip_address


def pod_url_host(pod_ip: str) -> str:
    """Return the host part of a URL. Raise `ValueError` for an address that no pod has, such as a metadata server's."""
    try:
        address = ip_address(pod_ip)
    except ValueError:
        raise ValueError("it has no address") from None
    if address.is_link_local or address.is_unspecified or address.is_multicast:
        raise ValueError(f"{address} is no pod's address")
    return f"[{address}]" if address.version == 6 else str(address)
