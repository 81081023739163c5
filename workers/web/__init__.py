"""The HTTP side of `drover server`: authentication, the JSON API, the console and the routes that receive alerts.

Read `site` first, which puts the parts together, and then `api`.
"""
