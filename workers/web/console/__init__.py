"""The web console. Its pages are rendered on the server from `templates/`, and work without JavaScript.

Read `pages` for the routes, `rendering` for what the templates can use, and `actions` for how a runbook is started.
"""
