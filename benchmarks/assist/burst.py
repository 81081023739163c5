"""Times the webhook's answers to 1,000 evictions of different pods, while Drover starts to move all of those pods.

The benchmark calls the webhook as the API server does, because that server reports the times only in wide buckets.
"""

import asyncio
import ssl
import sys
import time
from base64 import b64decode
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from statistics import median, quantiles
from uuid import uuid4

import aiohttp
import yaml
from pydantic_core import from_json, to_json

from benchmarks.assist import bare_webhook
from benchmarks.harness import NO_SWEEPS, require, running_benchmark_lab
from benchmarks.report import BenchmarkRow
from drover.kube.client import Json, KubeClient
from drover.kube.eviction_webhook.configuration import PROBE_POD
from drover.lab.access import Lab
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import nodes, workloads
from drover.lab.runtime.running import LabOptions
from drover.lab.waiting import until
from drover.model.common import marks
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.process import running_process

_PODS, _NODES, _DEPLOYMENTS = 1000, 125, 50  # Each pod has one GPU, so the nodes are full.
_CONCURRENCY = 32
_TARGET_MS = 20
_START_SECONDS = 600
_WEBHOOK = f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{marks.EVICTION_WEBHOOK}"


@dataclass
class _Burst:
    milliseconds: list[float] = field(default_factory=list)
    codes: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    def __str__(self) -> str:
        middle, slow = median(self.milliseconds), quantiles(self.milliseconds, n=100)[-1]
        return f"median {middle:.1f} ms, 99th percentile {slow:.1f} ms, all in {self.seconds:.2f} s"


async def measure() -> BenchmarkRow:
    options = LabOptions(nodes=0, more_nodes=2 * _NODES, pod_start=0, audit=False, server=True, assist_drains=True)
    async with running_benchmark_lab(options, NO_SWEEPS) as bench:
        pods = await _cordoned_pods(LabCluster(bench.kube))
        url, trust = await _address(bench.kube)
        bare = await _bare_burst(bench.lab, trust, pods)
        first = await _burst(url, trust, pods)
        retries = await _burst(url, trust, pods)
    refused = first.codes[HTTPStatus.TOO_MANY_REQUESTS]
    require(refused == _PODS, f"Drover took on only {refused} of the {_PODS} pods, and letting one pass is cheaper.")
    return BenchmarkRow(
        f"The webhook's answers to {_PODS:,} evictions from {_NODES} nodes, {_CONCURRENCY} at once",
        f"median under {_TARGET_MS} ms",
        f"{first}\nasked again while the pods move: {retries}",
        [f"a TLS handler that only refuses: {bare}"],
        met=max(median(first.milliseconds), median(retries.milliseconds)) < _TARGET_MS,
    )


async def _cordoned_pods(cluster: LabCluster) -> list[Json]:
    """Fill and cordon the nodes, add as many empty ones, and return the pods."""
    full = {f"full-{number}" for number in range(_NODES)}
    await cluster.add_nodes(*map(nodes.node, full))
    await cluster.create(*(workloads.deployment(f"llm-{n}", _PODS // _DEPLOYMENTS) for n in range(_DEPLOYMENTS)))

    async def all_ready() -> bool:
        await asyncio.sleep(1)  # Each poll lists every pod.
        return sum(map(objects.is_ready, await cluster.pods())) == _PODS

    await until(all_ready, "every pod to be Ready", _START_SECONDS)
    await cluster.add_nodes(*(nodes.node(f"empty-{number}") for number in range(_NODES)))
    await cluster.set_cordons(full, True)
    return sorted(await cluster.pods(), key=objects.name)


async def _address(kube: KubeClient) -> tuple[str, ssl.SSLContext]:
    client_config = (await kube.get(_WEBHOOK))["webhooks"][0]["clientConfig"]
    return client_config["url"], ssl.create_default_context(cadata=b64decode(client_config["caBundle"]).decode())


async def _bare_burst(lab: Lab, trust: ssl.SSLContext, pods: Sequence[Json]) -> _Burst:
    files = yaml.safe_load(lab.folder.settings.read_text())["assist_drains"]
    with reserved_port() as port:
        command = [sys.executable, bare_webhook.__file__, str(port), files["cert_file"], files["key_file"]]
        async with running_process("The bare webhook", command, lab.folder.logs / "bare-webhook.log", {}) as process:
            await process.wait_until_logged(bare_webhook.READY)
            return await _burst(f"https://{LOOPBACK}:{port}/", trust, pods)


async def _burst(url: str, trust: ssl.SSLContext, pods: Sequence[Json]) -> _Burst:
    """Send one review for each pod. The connections are opened first, as the API server keeps its own open."""
    result, reviews = _Burst(), iter([_review(objects.name(pod)) for pod in pods])

    async def ask(review: bytes) -> int:
        async with session.post(url, data=review, ssl=trust, raise_for_status=True) as response:
            answer = from_json(await response.read())["response"]
        return HTTPStatus.OK if answer["allowed"] else int(answer["status"]["code"])

    async def ask_for_the_rest() -> None:
        for review in reviews:
            sent = time.perf_counter()
            code = await ask(review)
            result.milliseconds.append(1000 * (time.perf_counter() - sent))
            result.codes[code] += 1

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        await asyncio.gather(*(ask(_review(PROBE_POD)) for _ in range(_CONCURRENCY)))
        began = time.perf_counter()
        await asyncio.gather(*(ask_for_the_rest() for _ in range(_CONCURRENCY)))
        result.seconds = time.perf_counter() - began
    return result


def _review(pod: str) -> bytes:
    named = {"namespace": "default", "name": pod}
    request = {
        "uid": str(uuid4()),
        "kind": {"group": "policy", "version": "v1", "kind": "Eviction"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "subResource": "eviction",
        "operation": "CREATE",
        "userInfo": {"username": "admin", "groups": ["system:masters", "system:authenticated"]},
        "object": {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": named, "deleteOptions": {}},
        "dryRun": False,
        **named,
    }
    return to_json({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
