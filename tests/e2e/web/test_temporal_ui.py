"""Tests running a drain from the real Temporal UI in a browser."""

import json
from urllib.parse import quote, urlsplit
from uuid import uuid4

import pytest
from playwright.async_api import expect

from drover.lab import lab_marks
from drover.lab.manifests.workloads import deployment, pdb, service
from drover.lab.waiting import WAIT_SECONDS
from tests.support.clients.browser import CHROMIUM, chromium
from tests.support.fleet import NODES

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs `chromium` on PATH")
expect.set_options(timeout=WAIT_SECONDS * 1000)
MARKUP = (
    "**bold** _slanted_ `code` ~~gone~~ [link](http://127.0.0.1/a) ![image](http://127.0.0.1/b.png) "
    "<b>tag</b> <img src=c.png> &amp; http://127.0.0.1/d www.example.invalid C:\\temp "
    "--allow 1/8 ops@example.invalid"
)


class Ui:
    def __init__(self, page, fleet):
        self.page = page
        self.details = page.frame_locator("iframe").locator("body")
        self._fleet = fleet
        self._workflows = f"{fleet.lab.ui_url}/namespaces/default/workflows"

    async def fill_form(self, typed):
        """Fill in the Start Workflow form for a drain, and return the workflow id."""
        page, any_id = self.page, f"my first try {uuid4().hex[:6]}"
        await self._fleet.shared_worker()
        await page.goto(f"{self._workflows}/start-workflow")
        await page.get_by_label("Workflow ID").fill(any_id)
        await page.get_by_label("Task Queue").fill(self._fleet.task_queue)
        await page.get_by_label("Workflow Type").fill("DrainNode")
        await expect(page.get_by_text("Task Queue is Active")).to_be_visible()  # it moves the button as it appears
        await self.type_input(typed)
        return any_id

    async def type_input(self, typed):
        editor = self.page.locator(".cm-content")
        await editor.fill(typed)
        await editor.blur()

    async def start_drain(self, typed):
        await self.submit(await self.fill_form(typed))

    async def submit(self, any_id):
        """Start the workflow of the form, and end on its page."""
        page = self.page
        async with page.expect_response(lambda response: response.request.method == "POST") as started:
            await page.get_by_role("button", name="Start Workflow").click()
        assert (await started.value).ok
        await page.goto(f"{self._workflows}/{quote(any_id)}")

    async def until_status(self, status):
        await expect(self.page.get_by_test_id("workflow-status").first).to_have_text(status)

    async def until_details(self, words):
        """The UI does not refresh the Current Details by itself."""
        await self.page.get_by_role("tab", name="User Metadata").click()
        await self.page.wait_for_url("**/user-metadata")

        async def reloaded():
            await self.page.reload()
            await expect(self.details).not_to_be_empty()
            return await self.details.inner_text()

        return await self._fleet.until(reloaded, lambda shown: words in shown)


@pytest.fixture(scope="module")
async def page(bench):
    """The tests share one page, whose cache spares each load the compiling of the UI's scripts."""
    async with chromium(only=urlsplit(bench.lab.ui_url).netloc) as browser:
        yield await browser.new_page(viewport={"width": 1400, "height": 1000}, reduced_motion="reduce")


@pytest.fixture
async def ui(page, fleet):
    yield Ui(page, fleet)
    await page.goto("about:blank")


async def hold_replacements(fleet, held=True):
    for node in NODES[1:]:
        await fleet.annotate(node, lab_marks.NEVER_READY, "true" if held else None)


async def test_a_drain_started_from_the_form_shows_its_progress_and_its_reason_as_plain_text_and_completes(fleet, ui):
    await fleet.apply(deployment("llm"), service("llm"), pdb("llm", minAvailable=1), on="gpu-0")
    old = await fleet.pod("llm")
    await hold_replacements(fleet)

    await ui.start_drain(json.dumps({"node": "gpu-0", "reason": MARKUP}))

    shown = await ui.until_details("is starting on gpu-")
    assert "Drain gpu-0: Moving 1 pod off gpu-0" in shown
    assert f"the replacement for {fleet.namespace}/{old.name}" in shown
    await ui.until_status("Running")

    await hold_replacements(fleet, False)

    assert f"Reason: {MARKUP}" in await ui.until_details("gpu-0 is drained")
    await expect(ui.details.locator("a, img, b, em, code, del")).to_have_count(0)
    await expect(ui.details.locator("strong")).to_have_text(["Drain gpu-0"])
    await ui.page.reload()
    await ui.until_status("Completed")
    assert not await fleet.pods(on="gpu-0")
    assert await fleet.outages.seconds("llm") == 0


async def assert_failed_with(fleet, ui, cause):
    await ui.until_status("Failed")
    await expect(ui.page.get_by_text(cause).first).to_be_visible()
    assert not fleet.writes("nodes")


async def test_an_empty_form_fails_the_drain_and_shows_the_cause(fleet, ui):
    await ui.start_drain("")

    await assert_failed_with(fleet, ui, "There is no input")


async def test_input_that_is_not_json_cannot_be_sent_and_an_unknown_node_fails_the_drain(fleet, ui):
    any_id = await ui.fill_form("{node: gpu-0")
    await expect(ui.page.get_by_text("Input must be valid JSON")).to_be_visible()
    await expect(ui.page.get_by_role("button", name="Start Workflow")).to_be_disabled()

    await ui.type_input('{"node": "gpu0"}')
    await ui.submit(any_id)

    await assert_failed_with(fleet, ui, "Did you mean gpu-0?")
