"""The demo on real nodes: `kubectl drain` and `drover drain` each drain a node whose model server takes requests."""

import asyncio

from rich.table import Table
from rich.text import Text

from drover.lab.access import Lab
from drover.lab.demo.context import DemoContext, checked_demo
from drover.lab.demo.screen import DemoScreen
from drover.lab.measuring.traffic import SHORT_PER_SECOND, STREAMS_PER_SECOND, RequestCounts
from drover.lab.measuring.traffic_drill import DrillServer, under_traffic
from drover.lab.runtime.running import LabOptions

OPTIONS = LabOptions(nodes=0, real_nodes=3, worker=False, server=True)
_STREAM_SECONDS = 8
# kubectl could never evict the only replica under a PDB, so its copy has none.
_FOR_KUBECTL, _FOR_DROVER, _SPARE = DrillServer(node="real-0", has_budget=False), DrillServer(node="real-1"), "real-2"


async def show_failed_requests(lab: Lab, screen: DemoScreen) -> None:
    servers = [_FOR_KUBECTL, _FOR_DROVER]
    nodes = {server.node for server in servers}
    async with checked_demo(lab, screen) as demo:
        screen.narrate("The workloads are two one-replica model servers. Like vLLM, each drops requests on SIGTERM.")
        demo.processes.push_async_callback((await lab.start_worker()).kill)
        async with under_traffic(lab, demo.kube, servers, _SPARE, stream_seconds=_STREAM_SECONDS) as drill:
            streams = f"{STREAMS_PER_SECOND} streams of up to {_STREAM_SECONDS} s"
            screen.narrate(f"Every second, each gets {SHORT_PER_SECOND} short requests and {streams} via kube-proxy.")
            await drill.cluster.set_cordons(nodes, True)  # Otherwise one drain could send its pod to the other's node.
            await asyncio.sleep(_STREAM_SECONDS)
            await _run(demo, "kubectl", "drain", _FOR_KUBECTL.node)
            await _run(demo, "drover", "drain", _FOR_DROVER.node)
            screen.narrate("Both nodes are drained. The clients are waiting for their last streams to end.")
        await _run(demo, "drover", "resume", _FOR_DROVER.node)
        await drill.cluster.set_cordons(nodes, False)
    by_kubectl, by_drover = drill.counts
    _show_counts(screen, {"Drover": by_drover, "kubectl drain": by_kubectl})
    demo.raise_on_failure([f"{by_drover.failed} requests failed"] if by_drover.failed else [])
    screen.console.print(Text("No request failed during Drover's drain, and no invariant was broken.", "bold green"))


async def _run(demo: DemoContext, program: str, *arguments: str) -> None:
    """Run the command to its end, and show what it printed."""
    command = await demo.start_command(program, *arguments)
    if await command.wait():
        raise command.exit_error()
    for line in command.log.read_text().splitlines():
        demo.screen.console.print(Text(f"       {line}", "dim"), soft_wrap=True)


def _show_counts(screen: DemoScreen, by_tool: dict[str, RequestCounts]) -> None:
    def cell(failed: int, sent: int) -> Text:
        return Text(f"{failed} of {sent:,}", "red" if failed else "green")

    table = Table("Failed", *by_tool, box=None, pad_edge=False)
    table.add_row("Short requests", *(cell(counts.short_failed, counts.short) for counts in by_tool.values()))
    table.add_row("Streams", *(cell(counts.streams_failed, counts.streams) for counts in by_tool.values()))
    screen.console.print("", table, "", sep="\n")
