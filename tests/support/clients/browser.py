"""Starts a Chromium that can reach only loopback."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

CHROMIUM = shutil.which("chromium")
_LOOPBACK_ONLY = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]


@asynccontextmanager
async def chromium(only=None):
    """`only` is the one HOST:PORT that the browser may reach."""
    rules = f"MAP {only} {only}, MAP * ~NOTFOUND" if only else "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=CHROMIUM, args=[*_LOOPBACK_ONLY, f"--host-resolver-rules={rules}"]
        )
        try:
            yield browser
        finally:
            await browser.close()
