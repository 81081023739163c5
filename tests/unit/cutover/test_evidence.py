"""Tests the two ways to count open requests: the kernel's table of a pod's sockets, and a model server's metrics."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from drover.health.check import Host, Unreadable
from drover.health.host.connections import count_connections
from drover.kube.cutover.request_gauge import RequestGauge
from drover.kube.cutover.server_metrics import KNOWN_GAUGES, read_running_requests, sum_gauges
from drover.kube.decode.pods import decode_pod
from drover.kube.decode.services import decode_service
from drover.lab.manifests import workloads
from drover.model.cluster.objects import Service

CONTAINER = "5f" * 32


@pytest.fixture
def host(tmp_path):
    """This process stands for the container, so the tables are the real kernel's."""
    cgroups = {"7": f"crio-conmon-{CONTAINER}.scope", "8": f"crio-{CONTAINER}.scope", "9": "sshd.service"}
    for pid, cgroup in cgroups.items():
        (tmp_path / "proc" / pid).mkdir(parents=True)
        (tmp_path / "proc" / pid / "cgroup").write_text(f"0::/kubepods.slice/{cgroup}\n")
    (tmp_path / "proc/8/net").symlink_to(Path(f"/proc/{os.getpid()}/net"))
    return Host(tmp_path)


def test_a_connection_counts_until_the_server_has_closed_it(host):
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = server.getsockname()[1]
        before = count_connections(host, CONTAINER, [port])
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(3)]
        answered, _ = server.accept()
        clients[1].shutdown(socket.SHUT_WR)  # it has sent all of its request, and waits for the answer
        during = count_connections(host, CONTAINER, [port])
        answered.close()

        assert (before.open, during.open, count_connections(host, CONTAINER, [port]).open) == (0, 3, 2)
        assert during.accepted >= before.accepted + 3


def test_requests_that_cannot_be_observed_are_not_counted_as_zero(host):
    with pytest.raises(Unreadable, match="No process of container"):
        count_connections(host, "ab" * 32, [8000])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(Unreadable, match="No socket of container"):
            count_connections(host, CONTAINER, [unused.getsockname()[1]])


@pytest.mark.parametrize(
    ("page", "running"),
    [
        ('vllm:num_requests_running{engine="0"} 2.0\nvllm:num_requests_running{engine="1"} 1.0\n', 3),
        ("# TYPE vllm:num_requests_running gauge\r\nvllm:num_requests_running 0\r\nvllm:num_requests_waiting 4\r\n", 4),
        ('sglang:num_running_reqs{model_name="a b"} 0.0 1700000000000\n', 0),
        ("tgi_batch_current_size 5\ntgi_queue_size 1\n", 6),
        ('vllm:num_requests_waiting_by_reason{reason="capacity"} 9\nvllm:num_requests_running 1\n', 1),
        ("process_open_fds 12\n", None),
        ("<html>Not found</html>", None),
        ("vllm:num_requests_running NaN\n", None),
        ("vllm:num_requests_running +Inf\n", None),
        ("vllm:num_requests_running -1\n", None),
        ("vllm:num_requests_running{ many\n", None),
    ],
)
def test_a_count_is_the_sum_of_the_known_gauges_or_nothing(page, running):
    assert sum_gauges(page, KNOWN_GAUGES) == running


async def test_only_a_plain_answer_of_bounded_size_counts():
    page = "tgi_queue_size 2\n"

    async def answer(request):
        name = request.match_info["name"]
        status = {"broken": 500, "moved": 302}.get(name, 200)
        return web.Response(
            text=page + "#" * (9 * 2**20 if name == "huge" else 0), status=status, headers={"Location": "/ok"}
        )

    app = web.Application()
    app.router.add_get("/{name}", answer)
    async with TestServer(app) as server:
        names = ("ok", "broken", "moved", "huge")
        counts = [await read_running_requests(str(server.make_url(f"/{name}")), KNOWN_GAUGES) for name in names]
    assert counts == [2, None, None, None]


@pytest.mark.parametrize(
    ("kind", "ports", "running"),
    [("InferencePool", [1, 2], 7), ("InferencePool", [1, 3], None), ("Service", [3, 2, 1], 7)],
)
async def test_the_ports_of_an_inference_pool_are_summed_and_those_of_a_service_are_tried_in_order(
    kind, ports, running
):
    async def answer(request):
        counts = {"1": 0, "2": 7}
        port = request.match_info["port"]
        return web.Response(text=f"vllm:num_requests_running {counts[port]}" if port in counts else "")

    app = web.Application()
    app.router.add_get("/{port}/metrics", answer)
    item = workloads.pod("p", image="vllm") | {"status": {"podIP": "127.0.0.1"}}
    item["metadata"]["namespace"] = "ns"
    services = [Service(name="s", uid="s", selector={}, kind=kind, ports=ports)]
    async with TestServer(app) as server:
        gauge = RequestGauge(decode_pod(item), item, services, f"http://{{address}}:{server.port}/{{port}}")
        assert (await gauge.read(None, None)).requests == running


def test_prometheus_is_not_taken_for_a_client():
    manifest = workloads.service("s")
    manifest["spec"]["ports"] = [
        {"name": "http", "port": 80, "targetPort": "web"},
        {"name": "http-metrics", "port": 9090},
    ]
    service = decode_service(manifest)
    assert (service.ports, service.metrics_ports, service.has_udp) == (("web",), (9090,), False)


@pytest.mark.parametrize(
    ("container", "known"),
    [
        ({"image": "vllm/vllm-openai:v0.11.0"}, True),
        ({"image": "example.com/ours", "command": ["python", "-m", "sglang.launch_server"]}, True),
        ({"image": "example.com/huggingface/text-generation-inference:3"}, True),
        ({"image": "postgis/postgis:17"}, False),
    ],
)
def test_a_model_server_is_known_by_its_container(container, known):
    manifest = workloads.pod("p", pod_spec={"containers": [{"name": "main", **container}]})
    manifest["metadata"]["namespace"] = "ns"
    assert decode_pod(manifest).runs_model_server == known
