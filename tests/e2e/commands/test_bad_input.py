"""Tests that each mistake on the command line gets a prompt, clear error and changes nothing."""

import asyncio

FROM_THE_SHELL = [
    ("drain gpu0", "UnknownNode", "Did you mean gpu-0?"),
    ("pause gpu-0 gpu-1 gpu2", "UnknownNode", "Did you mean gpu-2?"),
    ("nodes gpu0", "UnknownNode", "Did you mean gpu-0?"),
    ("history ../pods", "BadInput", "not a node's name"),
    ("pause -l rack=none", "UnknownNode", "No node matches rack=none"),
    ("pause -l rack=(", "BadInput", "`selector`"),
    ("nodes -l rack=(", "BadInput", "`selector`"),
    ("nodes gpu-0 -l rack=7", "BadInput", "not both"),
    ("drain", "BadInput", "Name a node"),
    ("drain gpu-0 --timeout 30", "BadInput", "`timeout`: '30' is not a duration"),
    ("drain gpu-0 --policy wait", "BadInput", "'graceful' or 'evict'"),
    ("recall gpu-0 --allow everything", "BadInput", "'bare-pods'"),
    ("production gpu-0 --override", "BadInput", "needs a `reason`"),
    ("drain gpu-0 --dryrun", "BadInput", "--dry-run"),
    ("history", "BadInput", "Missing argument"),
]


async def test_a_mistake_on_the_command_line_exits_with_2_and_is_reported_as_text_and_as_json(fleet):
    two_at_a_time = asyncio.Semaphore(2)

    async def check(line, code, said):
        async with two_at_a_time:
            outcome = await fleet.drover(*line.split(), "--json", status=2)
        [holder] = outcome.json.get("operations", [outcome.json])
        assert holder["error"]["code"] == code, outcome
        assert said in outcome.stderr, outcome
        assert "Traceback" not in outcome.stderr

    await asyncio.gather(*(check(*mistake) for mistake in FROM_THE_SHELL))
    assert fleet.writes() == []
