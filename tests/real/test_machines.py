"""The lab's real nodes are real: their containers, network, agents and power."""

import aiohttp

from drover.lab import workloads
from drover.lab.real import model_server


async def test_a_pod_serves_through_its_service_and_kubectl_reaches_it(fleet):
    await fleet.apply(model_server.deployment("llm", gpus=2), workloads.service("llm"), on="real-1")
    pod = await fleet.pod("llm")
    url = f"http://llm.{fleet.namespace}.svc.cluster.local:8000/short"

    await fleet.until(lambda: fleet.run("curl", "-sm5", url, status=None), lambda ran: ran.stdout == "done\n")
    assert "Listening on port 8000." in (await fleet.kubectl("logs", pod.name)).stdout
    assert (await fleet.kubectl("exec", pod.name, "--", "wget", "-qO-", url)).stdout == "done\n"
    async with aiohttp.request("GET", f"{fleet.real.url}/pods/{pod['status']['podIP']}/8000/metrics") as answer:
        assert 'vllm:num_requests_running{engine="0",model_name="stand-in"} 0.0' in await answer.text()
