"""Tests that `Notify` delivers a message to each webhook once, and never reveals a webhook's URL."""

import json
from datetime import UTC, datetime

from temporalio.client import Client

from drover.model.common.notifications import Message
from drover.settings import Settings
from drover.temporal.converter import DATA_CONVERTER
from drover.temporal.notifier import Notifier
from tests.support.machines import start
from tests.support.operations import OperationHandle
from tests.support.servers.webhook_listener import SECRET_PATH, WebhookListener


async def test_each_webhook_is_retried_independently_and_a_repeated_activity_notifies_once(fleet):
    async with (  # noqa: SIM117
        WebhookListener() as well,
        WebhookListener((429, {"Retry-After": "2"})) as busy,
        WebhookListener(404) as gone,
    ):
        async with WebhookListener(*[500] * 9) as broken, WebhookListener() as choosy:
            hooks = [
                {"name": "busy", "url": busy.url, "format": "slack"},
                {"name": "broken", "url": broken.url, "give_up_after": "3s"},
                {"name": "gone", "url": gone.url},
                {"name": "well", "url_env": "HOOK"},
                {"name": "choosy", "url": choosy.url, "topics": ["breaker-open"]},
            ]
            worker = await fleet.start_worker(webhooks=json.dumps(hooks), env={"HOOK": well.url})
            pause = await start(fleet, "PauseNode", require_approval=True, reason="new cable")

            told = await well.until_received("approval-waits")
            assert (told["title"], told["node"]) == ("Waiting for approval: Pause gpu-0", "gpu-0")
            assert told["cause"].startswith("new cable. ")
            assert f"drover approve {pause.handle.id}" in told["way_out"]
            assert told["link"] == f"{fleet.lab.ui_url}/namespaces/default/workflows/{pause.handle.id}"

            notify = OperationHandle(fleet, fleet.temporal.get_workflow_handle(told["id"]))
            assert (await notify.failure("NotDelivered"))["cause"] == (
                "Webhook broken answered with status 500. Webhook gone answered with status 404."
            )
            assert busy.calls[1].at - busy.calls[0].at >= 2
            assert busy.received[0]["text"] == told["title"]
            assert (len(well.calls), len(gone.calls), len(broken.calls) > 1, choosy.calls) == (1, 1, True, [])

            first = await notify.handle.describe()
            key = f"approval/{(await pause.handle.describe()).run_id}"
            client = await Client.connect(fleet.lab.temporal_address, data_converter=DATA_CONVERTER)
            teller = Notifier(client, Settings(task_queue=fleet.task_queue, webhooks=hooks))
            await teller.notify(Message(key=key, topic="approval-waits", at=datetime.now(UTC), title="again"))
            assert (await notify.handle.describe()).run_id == first.run_id
            await fleet.until(lambda: anext(client.list_workflows("WorkflowType = 'Notify'"), None))

    listed = (await fleet.drover("ops", "--all", status=0)).stdout
    assert (pause.handle.id in listed, "Notify" in listed) == (True, False)
    await pause.ask("approve")
    await pause.result()
    histories = [
        event.SerializeToString()
        for operation in (pause, notify)
        async for event in operation.handle.fetch_history_events()
    ]
    for written in (b"".join(histories), worker.log.read_bytes()):
        assert (b"Webhook gone" in written, SECRET_PATH.encode() in written) == (True, False)
