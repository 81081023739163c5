"""Takes screenshots of every page of the console, in a new lab.

python -m tests.screenshots FOLDER [--nodes N]    with 0 nodes, the pages are empty
python -m tests.screenshots docs --readme         only the README's picture
"""

import argparse
import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.fleet_setup import populate_fleet
from drover.kube.kinds import GROUPS
from drover.lab.agents.fault_injection import inject_fault
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests.workloads import deployment, pdb, pod, service, stateful_set
from drover.lab.runtime.running import LabOptions, running_lab
from drover.model.common import marks
from drover.model.common.enums import Cloud
from tests.support.clients.browser import chromium

_SMALL = 96
_FRAGMENTED_NODES = 4


async def _small_fleet(lab, cluster, nodes):
    groups = {"train": (Cloud.AWS, nodes - nodes // 3), "serve": (Cloud.GCP, nodes // 3)}
    for name, (cloud, size) in groups.items():
        await lab.clouds.add_group(cloud, size, name)
    await cluster.add_namespace(cluster.namespace)
    await cluster.apply(deployment("llm", gpus=4), service("llm"), pdb("llm", minAvailable=1), on="train-0")
    await cluster.apply(stateful_set("embeddings", gpus=2), on="train-0")
    await cluster.apply(pod("notebook"), on="serve-0")
    for number in range(4, nodes * 2 // 3 - 2):
        await cluster.create(pod(f"rank-{number}", gpus=8, pod_spec={"nodeName": f"train-{number}"}))
    for number in range(1, nodes // 3 - 1):
        await cluster.create(pod(f"replica-{number}", gpus=number % 7 + 2, pod_spec={"nodeName": f"serve-{number}"}))
    return [f"{name}-{number}" for name, (_, size) in groups.items() for number in range(size)]


async def _add_problems(lab, cluster, names, post):
    faults = {"train-1": "xid-79", "serve-0": "overheat"}
    faults |= dict(zip(names[45::97], ["overheat", "xid-48", "agent-down", "disk-full"] * 9, strict=False))
    for node, fault in faults.items():
        await cluster.kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": {"gpu-drover.io/automation": "off"}}})
        await inject_fault(lab, cluster.kube, node, fault)
    for group in {name.partition("-")[0] for name in names}:
        await post(f"groups/{group}/sweep?wait=true")
    await post("nodes/train-1/recall", reason="Xid 79: GPU 0 fell off the bus", policy="wait")
    for node in ["train-2", *names[60::150]]:
        await post(f"nodes/{node}/pause", reason="Firmware update")
    await post("groups/serve/scale", count=sum(name.startswith("serve") for name in names) + 2, require_approval=True)


async def _defragment(page, lab, cluster, shot, press):
    """Make room for a Pending pod as an operator would, from the fleet's page to the result."""

    async def in_each_look(name):
        for look, scheme, width in (("-dark", "dark", 1280), ("-narrow", "light", 390), ("", "light", 1280)):
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size({"width": width, "height": 760})
            await shot(name + look)

    await lab.clouds.add_group(Cloud.AWS, _FRAGMENTED_NODES, "shared")
    await cluster.add_namespace(cluster.namespace)
    on_shared = {"nodeSelector": {marks.GROUP: "shared"}}
    for name, gpus, node in (("chat", 2, 0), ("rerank", 1, 0), ("vision", 4, 1), ("speech", 6, 2), ("code", 7, 3)):
        await cluster.apply(deployment(name, gpus=gpus, pod_spec=on_shared), on=f"shared-{node}")
    await cluster.create(pod("large-model", gpus=8, pod_spec=on_shared))
    await page.goto(lab.server_url)
    await page.get_by_role("button", name="Defragment shared").wait_for()
    await in_each_look("fragmented")
    await shot("fragmented-groups", "/groups")
    await shot("fragmented-group", "/groups/shared")
    await press("Defragment shared")
    await in_each_look("defrag-plan")
    await page.get_by_text("More options").click()
    await page.get_by_label("Wait for approval").check()
    await press("Update the plan")
    await press("Confirm")
    await page.get_by_role("link", name="See its plan").click()
    await page.locator("#packing").wait_for()
    await in_each_look("defrag-approval")
    await press("Approve")
    await page.get_by_text("At the end").wait_for()
    await in_each_look("defrag-result")


async def _take_screenshots(page, lab, kube, folder, *, has_nodes):
    async def shot(name, path=None):
        if path:
            await page.goto(lab.server_url + path)
        await page.evaluate("scrollTo(0, 0)")
        await page.screenshot(path=folder / f"{name}.png", full_page=True)

    async def press(name):
        async with page.expect_navigation():
            await page.get_by_role("button", name=name).click()

    await shot("group", "/groups/train" if has_nodes else "/groups/gpu")
    await shot("change", "/groups/train/apply" if has_nodes else "/groups/gpu/apply")
    await page.get_by_label("Manifest").fill(await page.get_by_label("Manifest").input_value() + "surge: true\n")
    await press("Show the plan")
    await shot("change-plan")
    if not has_nodes:
        await kube.request("DELETE", GROUPS.path(name="gpu"))
    for name in ("fleet", "groups", "operations", "accelerators", "accounts", "discover", "new-group"):
        await shot(name, f"/{name}".replace("/fleet", "/"))
    await page.get_by_label("Name", exact=True).fill("h100")
    await page.get_by_label("Each node has").select_option("H100-80GB:8")
    await page.get_by_label("Minimum nodes").fill("many")
    await press("Show the plan")
    await shot("new-group-fault")
    await page.get_by_label("Minimum nodes").fill("2")
    await press("Show the plan")
    await shot("new-group-plan")
    await shot("node", "/nodes/train-1")
    if has_nodes:
        await shot("filtered", "/?health=failed")
        await shot("operation", "/operations/recall-train-1")
        for name, node in (("drain", "train-0"), ("drain-blocked", "serve-0")):
            await page.goto(f"{lab.server_url}/nodes/{node}")
            await press("Drain")
            await shot(name)
        await _defragment(page, lab, LabCluster(kube, "inference"), shot, press)
    await page.emulate_media(color_scheme="dark")
    await shot("fleet-dark", "/")
    await page.set_viewport_size({"width": 390, "height": 800})
    await shot("fleet-narrow", "/")
    await press("Sign out")
    await shot("sign-in")


async def main(folder, nodes, readme):
    options = LabOptions(nodes=0, more_nodes=nodes + _FRAGMENTED_NODES, pod_start=0, server=True, audit=False)
    with TemporaryDirectory() as scratch:
        async with (
            running_lab(Path(scratch), options) as lab,
            lab.admin() as kube,
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {lab.operator_token}"}) as http,
        ):

            async def post(path, **body):
                async with http.post(f"{lab.server_url}/api/{path}", json=body) as response:
                    assert response.ok, await response.text()

            if nodes:
                cluster = LabCluster(kube, "inference")
                await kube.request("DELETE", GROUPS.path(name="gpu"))
                names = await (_small_fleet if nodes <= _SMALL else populate_fleet)(lab, cluster, nodes)
                await _add_problems(lab, cluster, names, post)
            async with chromium() as browser:
                page = await browser.new_page(viewport={"width": 1280, "height": 760})
                page.set_default_timeout(90_000)
                await page.goto(lab.console_link)
                if readme:
                    await page.screenshot(path=folder / "console.png")
                else:
                    await _take_screenshots(page, lab, kube, folder, has_nodes=bool(nodes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, help="0, or 4 and more. Default: 4, and 18 for the README")
    parser.add_argument("--readme", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    asyncio.run(main(args.folder, (18 if args.readme else 4) if args.nodes is None else args.nodes, args.readme))
