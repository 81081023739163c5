"""Tests the Dockerfile's image, installed by Helm, with the workers, servers and agents as real containers."""

import asyncio
import json
from base64 import b64decode
from contextlib import asynccontextmanager
from hashlib import sha256

import aiohttp
import pytest

from drover.kube.eviction_webhook.configuration import CONFIGURATION_PATH, probe
from drover.lab.clouds.models import LedgerAction
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import workloads
from drover.lab.measuring.traffic import sending_traffic
from drover.lab.real import images, model_server
from drover.lab.runtime.running import LabOptions, running_lab
from drover.servers.process import log_tail
from tests.support.alerts import attempted_remedies
from tests.support.operations import methods, start, start_drain
from tests.support.processes.agents import agent_auth_headers
from tests.support.real_fleet import RealFleet
from tests.support.servers.temporal_auth_proxy import SERVER_NAME, temporal_auth_proxy
from tests.support.shared_lab import DROVER_NAMESPACE, SharedLab
from tools.image.build import ROOT
from tools.image.builder import why_cannot_build
from tools.lab_chart import install_chart

FIRST, SECOND = "real-0", "real-1"
PACKAGES = ("activities", "drover", "starters", "workers", "workflows")
API_KEY = "a-key"
PATIENCE = 300


class ChartBench(SharedLab):
    async def empty(self):
        """The lab is new, and serves one test."""


class ChartFleet(RealFleet):
    async def shared_worker(self):
        """The only workers are the chart's."""

    async def own_pods(self, component):
        pods = await self.pods(namespace=DROVER_NAMESPACE)
        return [pod for pod in pods if pod.labels.get("app.kubernetes.io/component") == component]

    async def inside(self, component, *command, status=0):
        pod, *_ = await self.own_pods(component)
        return await self.kubectl("exec", "-n", DROVER_NAMESPACE, pod.name, "--", *command, status=status)

    async def token(self, name):
        made = await self.kube.get(f"/api/v1/namespaces/{DROVER_NAMESPACE}/secrets/drover-tokens")
        return b64decode(made["data"][name]).decode()

    def post_mortem(self):
        logs = sorted(self.lab.folder.data.glob(f"real/nodes/*/disk/var/log/pods/{DROVER_NAMESPACE}_*/*/*.log"))
        return [*super().post_mortem(), *((f"Log of {log.parents[1].name}", log_tail(log, 30)) for log in logs)]


@pytest.fixture(scope="module")
async def bench(tmp_path_factory):
    """Start a separate lab, as in docs/guides/deploying.md. In the shared lab, later machines would load the image."""
    if reason := why_cannot_build():
        pytest.skip(reason)
    options = LabOptions(nodes=0, real_nodes=2, worker=False)
    async with running_lab(tmp_path_factory.mktemp("chart"), options) as lab, ChartBench.on(lab) as bench:
        yield bench


@pytest.fixture
def fleet_class():
    return ChartFleet


@pytest.mark.timeout(1500)
async def test_the_charts_containers_repair_a_node_and_drain_their_own_and_lose_no_request(fleet, tmp_path):
    async with temporal_auth_proxy(fleet.lab.temporal_address, tmp_path, api_key=API_KEY, mutual=True) as gate:
        await install_behind(gate, fleet, tmp_path / "values.json")
        await the_image_has_the_present_source(fleet)
        await the_containers_are_confined(fleet)
        await the_notes_token_and_address_work(fleet)
        await an_xid_48_ends_in_a_reset_with_the_exporter_paused(fleet)
        await an_xid_79_ends_in_a_reboot_and_production(fleet)
        await the_doctor_finds_all_well(fleet)
        await the_workers_drain_their_own_node(fleet)
        await kubectl_drain_is_assisted_through_the_charts_service(fleet)
        await fleet.until_clean()


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


async def install_behind(gate, fleet, values_file):
    """Temporal asks for an API key and a client certificate, and the chart makes its own tokens."""
    certificate, key = (file.read_text() for file in gate.authority.issue("drover"))
    await LabCluster(fleet.kube, DROVER_NAMESPACE).create(
        secret("temporal", **{"api-key": API_KEY, "ca.crt": gate.authority.file.read_text()}),
        secret("client", **{"tls.crt": certificate, "tls.key": key}),
    )
    temporal = {
        "address": await fleet.real.expose(int(gate.address.rpartition(":")[2])),
        "apiKeySecret": "temporal",
        "tls": {"serverName": SERVER_NAME, "caSecret": "temporal", "clientSecret": "client"},
    }
    # With no sweep, only the agent's report to the server can start a repair.
    values = {"temporal": temporal, "tokensSecret": "", "settings": {"health": {"sweep": False}}, "assistDrains": True}
    values_file.write_text(json.dumps(values))
    await install_chart(fleet.lab, [values_file])
    for component in ("worker", "server", "agent"):
        assert sorted(pod.node for pod in await fleet.own_pods(component) if pod.ready) == [FIRST, SECOND]


async def the_image_has_the_present_source(fleet):
    listing = (
        f"cd /opt/drover/lib/*/site-packages && find {' '.join(PACKAGES)} -type f ! -name '*.pyc' | xargs sha256sum"
    )
    installed = (await fleet.inside("worker", "sh", "-c", listing)).stdout.splitlines()
    files = [path for name in PACKAGES for path in (ROOT / name).rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert set(installed) == {f"{sha256(path.read_bytes()).hexdigest()}  {path.relative_to(ROOT)}" for path in files}


async def the_containers_are_confined(fleet):
    async def process_of(component):
        lines = (await fleet.inside(component, "cat", "/proc/self/status")).stdout.splitlines()
        return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}

    async def assert_writes(component, *, only, not_in):
        paths = [f"{folder}/written" for folder in (only, *not_in)]
        refusals = (await fleet.inside(component, "touch", *paths, status=1)).stderr.splitlines()
        expected = [f"touch: cannot touch '{path}': Read-only file system" for path in paths[1:]]
        assert [line for line in refusals if line.startswith("touch")] == expected

    # Anyone may write to the image's /var/tmp, so only the mount's being read-only refuses that.
    read_only = ("/var/tmp", "/etc/drover")
    for component in ("worker", "server"):
        process = await process_of(component)
        assert {*process["Uid"], *process["Gid"]} == {"10001"}
        assert (int(process["CapBnd"][0], 16), process["NoNewPrivs"], process["Seccomp"]) == (0, ["1"], ["2"])
        await assert_writes(component, only="/tmp", not_in=read_only)
    await assert_writes("server", only="/tmp", not_in=["/run/drover/tokens"])
    assert set((await process_of("agent"))["Uid"]) == {"0"}
    await assert_writes("agent", only="/state", not_in=(*read_only, "/run/drover/identity", "/host/etc"))
    await fleet.inside("agent", "test", "!", "-e", "/run/drover/tokens")
    # The agent has its node's stand-in for the kernel log, and no way to this machine's own.
    await fleet.inside("agent", "sh", "-c", "test -f /host/dev/kmsg && test ! -e /dev/kmsg")

    pod_with_token = json.dumps(workloads.pod("with-a-token"))
    for component, refusal in (("worker", "run no pod with a token"), ("server", 'drover-server\\" cannot create')):
        assert refusal in (await fleet.inside(component, "python", "-c", CREATE_POD, pod_with_token)).stdout


CREATE_POD = """
import http.client, ssl, sys
account = "/run/secrets/kubernetes.io/serviceaccount"
trust = ssl.create_default_context(cafile=f"{account}/ca.crt")
api = http.client.HTTPSConnection("kubernetes.default.svc", context=trust)
headers = {"Authorization": "Bearer " + open(f"{account}/token").read(), "Content-Type": "application/json"}
api.request("POST", "/api/v1/namespaces/default/pods", sys.argv[1], headers)
print(api.getresponse().read().decode())
"""


async def the_notes_token_and_address_work(fleet):
    async def status_of(path, token, *options):
        url = f"http://drover-server.{DROVER_NAMESPACE}.svc.cluster.local:9420{path}"
        asking = ("curl", "-so/dev/null", "-w%{http_code}", "-H", f"Authorization: Bearer {token}", *options, url)
        return (await fleet.run(*asking)).stdout

    alerts = await fleet.token("alerts")
    assert await status_of("/alerts/alertmanager", alerts, "--json", '{"alerts": []}') == "200"
    assert await status_of("/api/nodes", alerts) == "401"
    await fleet.until(lambda: status_of("/api/nodes", fleet.lab.operator_token), lambda status: status == "200")


@asynccontextmanager
async def losing_no_request(fleet):
    url = f"http://llm.{fleet.namespace}.svc.cluster.local:{model_server.PORT}"
    async with sending_traffic(fleet.real.command([]), url, stream_seconds=5) as counts:
        yield
    print(counts)
    assert counts.short > 0
    assert counts.streams > 0
    assert counts.failed == 0, counts


async def an_xid_48_ends_in_a_reset_with_the_exporter_paused(fleet):
    """The chart's own command is refused while a real container has the GPU open."""
    exporter = workloads.daemon_set("exporter", image=images.BUSYBOX)
    spec = exporter["spec"]["template"]["spec"]
    spec["terminationGracePeriodSeconds"] = 1
    spec["containers"][0] |= {"command": ["sh", "-c", "exec sleep 9999 </dev/nvidia0"]}
    spec["containers"][0] |= {"securityContext": {"privileged": True}}
    [exporter] = await fleet.apply(exporter)
    before, old_pods = await fleet.node(SECOND), {pod.node: pod.uid for pod in await fleet.pods()}
    boot = {"node": SECOND, "boot_id": before["status"]["nodeInfo"]["bootID"]}
    order, signed = {**boot, "gpu": "0000:18:00", "token": "by hand"}, await agent_auth_headers(fleet, SECOND)
    async with aiohttp.request("POST", f"{fleet.real.url}/{SECOND}/v1/reset", json=order, headers=signed) as answer:
        assert (answer.status, "In use by another client" in await answer.text()) == (409, True), await answer.text()

    await fleet.fault(SECOND, "xid-48", gpu=0)
    after = await fleet.until_node(
        SECOND, lambda node: "production" in node.actions and not node.cordoned, timeout=PATIENCE
    )
    assert (attempted_remedies(after), after["status"]["nodeInfo"]["bootID"]) == (["reset-gpu"], boot["boot_id"])
    assert {pod.node: pod.uid == old_pods[pod.node] for pod in await fleet.pods()} == {FIRST: True, SECOND: False}
    await fleet.clear(exporter)


async def an_xid_79_ends_in_a_reboot_and_production(fleet):
    neighbour = (
        # Without a request it would get almost none of a busy processor while the chart's pods start beside it.
        model_server.deployment("llm", gpus=1, requests={"cpu": "500m"}),
        workloads.service("llm"),
        workloads.pdb("llm", minAvailable=1),
    )
    await fleet.apply(model_server.deployment("stricken", gpus=1), *neighbour, on=FIRST)
    stricken, before = await fleet.pod("stricken"), await fleet.node(FIRST)
    signed = await agent_auth_headers(fleet, FIRST)
    async with aiohttp.request("GET", f"{fleet.real.url}/{FIRST}/v1/gpus", headers=signed) as answer:
        cards = (await answer.json())["cards"]
    [gpu] = [card["index"] for card in cards if card.get("pods") == [f"{fleet.namespace}/{stricken.name}"]]

    async with losing_no_request(fleet):
        await fleet.fault(FIRST, "xid-79", gpu=gpu)
        after = await fleet.until_node(
            FIRST, lambda node: "production" in node.actions and not node.cordoned, timeout=PATIENCE
        )

    assert [(entry.deed, entry.node) for entry in fleet.lab.clouds.ledger()] == [(LedgerAction.REBOOT, FIRST)]
    assert after["status"]["nodeInfo"]["bootID"] != before["status"]["nodeInfo"]["bootID"]
    assert (after.stage, after.holds, after.gpus, after.condition("GpuHealthy")) == ("production", [], 8, "True")
    assert [(await fleet.pod(app)).node for app in ("llm", "stricken")] == [SECOND, SECOND]
    await fleet.until(
        lambda: fleet.own_pods("agent"),
        lambda agents: [pod.node for pod in agents if pod.container["restartCount"]] == [FIRST],
    )


async def the_doctor_finds_all_well(fleet):
    """This comes late, because a kubelet can take a minute to give a server the Secret that a worker has filled."""
    configuration = await fleet.kube.get(CONFIGURATION_PATH)
    await fleet.until(lambda: probe(fleet.kube, configuration), timeout=PATIENCE)
    findings = (await fleet.inside("worker", "drover", "doctor")).stdout.splitlines()
    assert {line.split()[0] for line in findings if not line.startswith(" ")} == {"ok"}, findings
    assert any("The webhook answers the API server" in line for line in findings), findings


async def the_workers_drain_their_own_node(fleet):
    """The repair has moved both workers to one node, so no worker elsewhere can do this for them."""
    old_workers = await fleet.own_pods("worker")
    assert [pod.node for pod in old_workers] == [SECOND, SECOND]
    await fleet.apply(model_server.stateful_set("db", gpus=1), on=SECOND)
    llm = await fleet.pod("llm")

    async with losing_no_request(fleet):
        drain = await start_drain(fleet, SECOND)
        async with asyncio.timeout(PATIENCE):
            result = await drain.handle.result()

    own = {"drover-worker": "label", "drover-server": "label"}
    assert methods(result["moved"]) == {"llm": "label", "stricken": "label", "db": "placeholder", **own}
    [cutover] = [cutover for cutover in result["cutovers"] if cutover["pod"].endswith(llm.name)]
    assert (cutover["outcome"], cutover["evidence"], cutover["running"]) == ("finished", "connections", 0)
    for component in ("worker", "server"):
        assert [(pod.node, pod.ready) for pod in await fleet.own_pods(component)] == [(FIRST, True)] * 2
    events = (await drain.handle.fetch_history()).events
    hosts = [event.workflow_task_started_event_attributes.identity.partition("@")[2] for event in events]
    first_host, *_, last_host = filter(None, hosts)
    assert first_host in [pod.name for pod in old_workers]
    assert last_host in [pod.name for pod in await fleet.own_pods("worker")]


async def kubectl_drain_is_assisted_through_the_charts_service(fleet):
    """Without the webhook, the budget of the only replica would block this drain for ever."""
    await (await start(fleet, "ResumeNode", SECOND)).result()
    async with losing_no_request(fleet):
        drained = await fleet.kubectl("drain", FIRST, "--pod-selector=app=llm")
    assert 'admission webhook "evictions.gpu-drover.io" denied the request: Drover is moving' in drained.stderr
    assert (await fleet.pod("llm")).node == SECOND
    await fleet.cordon(FIRST, cordoned=False)
