"""The simulated machines offer their GPUs as each device plugin and the DRA driver do."""

import yaml

from drover.kube.decode.nodes import decode_node
from drover.kube.health.agents import AgentClient
from drover.lab import lab_marks
from drover.lab.manifests import nodes
from drover.lab.manifests.workloads import claim_template, pod
from drover.settings import Settings

# For each setup, this holds the resource that a pod requests and the GPUs that three such devices are on.
CASES = {
    "dra": ({"claim_template": "whole"}, [0, 1, 2]),
    "dra-mig": ({"claim_template": "slices"}, [0, 1]),
    "mig": ({"gpus": 0, "requests": {"nvidia.com/mig-3g.40gb": "3"}}, [0, 1]),
    "shared": ({"gpus": 0, "requests": {"nvidia.com/gpu.shared": "3"}}, [0]),
    "gke-shared": ({"gpus": 3}, [0]),
    "amd": ({"gpus": 0, "requests": {"amd.com/gpu": "3"}}, [0, 1, 2]),
}


async def test_the_agent_of_each_setup_finds_the_gpus_that_a_pod_was_given(fleet):
    await fleet.add_nodes(*(nodes.node(setup, devices=setup) for setup in CASES))
    await fleet.create(claim_template("whole", 3), claim_template("slices", 3, "mig.nvidia.com"))
    pinned = {setup: {"nodeSelector": {lab_marks.DEVICES: setup}} for setup in CASES}
    await fleet.apply(*(pod(setup, pod_spec=pinned[setup], **asks) for setup, (asks, _) in CASES.items()))
    settings = Settings(**yaml.safe_load(fleet.lab.folder.settings.read_text()))
    for setup, (_, expected) in CASES.items():
        async with AgentClient(fleet.kube, settings) as agents:
            cards = await agents.list_gpus(decode_node(await fleet.node(setup)))
        assert len(cards) == 8
        assert [card.index for card in cards if card.pods == [f"{fleet.namespace}/{setup}"]] == expected, setup
        assert (await fleet.pod(setup))["metadata"]["annotations"][lab_marks.GIVEN_GPUS] == ",".join(map(str, expected))
