"""Sends Drover's notifications to the webhooks in its settings.

`delivery` makes one attempt at one webhook, and `bodies` formats the message.
"""
