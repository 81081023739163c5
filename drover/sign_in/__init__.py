"""Identifies the users of the API and the console: by a token, a session cookie, or a sign-in proxy's headers.

Read `tokens` first. `workers/web/auth.py` applies these checks to each request.
"""
