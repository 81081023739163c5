"""Tests `drover nodes` and `drover history`, which read the cluster and do not need Temporal."""

import asyncio

from drover.lab.manifests import nodes, workloads
from drover.servers.ports import LOOPBACK, reserved_port
from tests.support.operations import start_recall

MIG = "nvidia.com/mig-1g.10gb"


async def test_nodes_shows_stages_holds_gpus_and_workloads_while_temporal_is_unreachable(fleet):
    await fleet.add_nodes(nodes.node("gpu-10"))
    await fleet.apply(workloads.deployment("llm", 2, gpus=3), on="gpu-0")
    await (await start_recall(fleet, policy="wait", reason="Xid 79", by="ada")).until_stage("recalled")
    await fleet.cordon("gpu-2")
    with reserved_port() as closed:
        commands = [("nodes",), ("nodes", "gpu-0"), ("nodes", "-l", "rack=none"), ("history", "gpu-0")]
        env = {"TEMPORAL_ADDRESS": f"{LOOPBACK}:{closed}"}
        table, one, none, history = await asyncio.gather(
            *(fleet.drover(*command, env=env, status=0) for command in commands)
        )

    rows = {line.split()[0]: " ".join(line.split()) for line in table.stdout.splitlines()}
    assert list(rows) == ["NODE", "gpu-0", "gpu-1", "gpu-2", "gpu-3", "gpu-10"]
    assert rows["gpu-0"].startswith("gpu-0 yes - recalled (")
    assert rows["gpu-0"].endswith(f"s) recall 6/8 {fleet.namespace}/llm Xid 79")
    assert rows["gpu-1"] == "gpu-1 yes - production - 0/8 - -"
    assert "cordoned by someone else" in rows["gpu-2"]
    for fact in ("ago by ada", "Xid 79", "drover recall --undo gpu-0", f"Deployment {fleet.namespace}/llm 6"):
        assert fact in one.output
    assert none.stdout == "No node matches rack=none.\n"
    assert all(fact in history.stdout for fact in ("ada", "Xid 79"))


async def test_a_node_is_not_idle_while_a_pod_reaches_a_gpu_by_any_means(fleet):
    await fleet.add_nodes(nodes.node("mig-0", gpus=0, capacity={MIG: "7"}))
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}
    claims = [{"name": "gpu", "resourceClaimName": "one-gpu"}]
    await fleet.create(runtime | {"handler": "nvidia"})
    await fleet.apply(workloads.daemon_set("exporter", pod_spec={"runtimeClassName": "nvidia"}))
    await fleet.create(
        workloads.pod("by-runtime", gpus=0, pod_spec={"nodeName": "gpu-0", "runtimeClassName": "nvidia"}),
        workloads.pod("by-claim", gpus=0, pod_spec={"nodeName": "gpu-1", "resourceClaims": claims}),
        workloads.pod("cpu-only", gpus=0, pod_spec={"nodeName": "gpu-2"}),
        workloads.pod("by-slice", gpus=0, requests={MIG: "1"}, pod_spec={"nodeName": "mig-0"}),
    )
    listed, table = await asyncio.gather(fleet.drover("nodes", "--json", status=0), fleet.drover("nodes", status=0))
    assert [node["node"] for node in listed.json["nodes"] if node["idle"]] == ["gpu-2", "gpu-3"]
    assert table.stdout.count("unrequested use") == 2
    assert "1/7" in table.stdout
