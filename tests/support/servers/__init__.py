"""Proxies, webhooks and other servers that tests start on loopback. Read `api_proxy.py` first."""
