"""The registration and the certificate of the webhook on evictions. Start with `configuration.py`.

The server that answers the webhook is in workers/web/evictions.py.
"""
