"""Tests what `apply` sends, refuses and leaves unchanged on each of the four clouds."""

import asyncio
from base64 import b64decode
from datetime import UTC, datetime
from pathlib import Path

import pytest

from drover.clouds.catalog_cache import CatalogCache
from drover.lab.clouds.aws import offers as aws
from drover.lab.clouds.azure import offers as azure
from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.clouds.lambda_cloud import offers
from drover.lab.manifests import workloads
from drover.lab.manifests.workloads import daemon_set
from drover.model.clouds.hardware import Catalog, Gpu, MachineType
from drover.model.clouds.lambda_cloud import LambdaAccount
from drover.model.common import marks
from drover.model.common.enums import Cloud, Vendor
from tests.support.groups import (
    HOSTED,
    apply,
    assert_apply_refused,
    assert_made_once,
    cloud_writes,
    gpus,
    group_actions,
    manifest,
    manifests,
    members,
    node_groups,
    on_node,
    spec_on,
    speed_up_clouds,
    start_apply,
)

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.yaml"))
ROLE = f"arn:aws:iam::{aws.ACCOUNT}:role/trainers"
SUBNET = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/gpus"
RULESET = offers.FIREWALL_RULESETS[0]["id"]
TAINT = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}
COMMON = {"minNodes": 2, "maxNodes": 3, "labels": {"team": "ml"}, "taints": [TAINT], "tags": {"owner": "research"}}
FIELDS = {
    Cloud.AWS: {
        "availabilityZones": [aws.B],
        "capacityType": "Spot",
        "disk": {"sizeGb": 500, "type": "io2"},
        "image": "BOTTLEROCKET_x86_64_NVIDIA",
        "autoRepair": True,
        "aws": {"nodeRole": ROLE, "releaseVersion": "1.40.0-abc", "diskIops": 4000, "userData": "[settings]"},
    },
    Cloud.AZURE: {
        "availabilityZones": ["eastus-2"],
        "capacityType": "Spot",
        "disk": {"sizeGb": 512, "type": "ephemeral"},
        "image": "ubuntu2404",
        "azure": {"subnet": SUBNET, "maxPods": 60, "spotMaxPrice": 30.5, "managedGpu": True},
        "driver": None,
    },
    Cloud.GCP: {
        "availabilityZones": ["us-central1-b"],
        "capacityType": "Spot",
        "disk": {"sizeGb": 500, "type": "pd-ssd"},
        "image": "ubuntu_containerd",
        "driver": {"version": "latest"},
        "autoUpgrade": True,
        "gcp": {
            "serviceAccount": "nodes@example.com",
            "scopes": ["storage-ro"],
            "metadata": {"rack": "seven"},
            "locationPolicy": "ANY",
        },
    },
    Cloud.LAMBDA: {
        "region": offers.EAST,
        "image": "gpu-base-24-04",
        "driver": {"owner": "self", "version": "580"},
        "lambda": {"sshKey": "ml-team", "fileSystems": ["datasets"], "firewallRulesets": [RULESET]},
    },
}


@pytest.fixture
def clouds(fleet):
    return speed_up_clouds(fleet)


def sent(fleet, cloud):
    """List each value of each write as `path=value`, without the positions in lists."""

    def flat(value, path):
        if isinstance(value, dict):
            return [line for key, item in value.items() for line in flat(item, f"{path}.{key}")]
        return [line for item in value for line in flat(item, path)] if isinstance(value, list) else [f"{path}={value}"]

    return [line for call in cloud_writes(fleet, cloud) for line in flat(call.params, "")]


WIRE = {
    Cloud.AWS: f"""nodegroupName=aws nodeRole={ROLE} subnets=subnet-0000000000000001b capacityType=SPOT maxSize=3
        labels.team=ml taints.key=dedicated taints.value=ml taints.effect=NO_SCHEDULE tags.owner=research
        instanceTypes=p5.48xlarge amiType=BOTTLEROCKET_x86_64_NVIDIA releaseVersion=1.40.0-abc Value=research
        nodeRepairConfig.enabled=True VolumeSize=500 VolumeType=io2 Iops=4000 DesiredCapacity=2""",
    Cloud.AZURE: f"""vmSize=Standard_ND96isr_H100_v5 count=2 availabilityZones=2 scaleSetPriority=Spot spotMaxPrice=30.5
        nodeLabels.team=ml nodeTaints=dedicated=ml:NoSchedule tags.owner=research osDiskSizeGB=512 osDiskType=Ephemeral
        osSKU=Ubuntu2404 vnetSubnetID={SUBNET} maxPods=60 gpuProfile.driver=Install enableAutoScaling=False""",
    Cloud.GCP: """nodePool.name=gcp locations=us-central1-b machineType=a3-highgpu-8g spot=True diskSizeGb=500
        diskType=pd-ssd imageType=UBUNTU_CONTAINERD labels.team=ml taints.key=dedicated taints.value=ml
        resourceLabels.owner=research acceleratorType=nvidia-h100-80gb acceleratorCount=8 management.autoUpgrade=True
        serviceAccount=nodes@example.com oauthScopes=https://www.googleapis.com/auth/devstorage.read_only
        metadata.rack=seven""",
    Cloud.LAMBDA: f"""region_name=us-east-1 instance_type_name=gpu_8x_h100_sxm5 ssh_key_names=ml-team tags.key=owner
        tags.value=research image.family=gpu-base-24-04 file_system_names=datasets firewall_rulesets.id={RULESET}""",
}


async def test_every_field_reaches_its_cloud_and_applying_again_writes_nothing(fleet, clouds):
    specs = {cloud: spec_on(cloud, **COMMON, **FIELDS[cloud]) for cloud in Cloud}
    results = await asyncio.gather(*(apply(fleet, cloud.value, spec) for cloud, spec in specs.items()))

    for cloud, result in zip(Cloud, results, strict=True):
        lines = sent(fleet, cloud)
        missing = [field for field in WIRE[cloud].split() if not any(line.endswith(f".{field}") for line in lines)]
        assert missing == [], lines
        await assert_made_once(fleet, cloud, cloud.value, 2)
        nodes = await members(fleet, cloud.value)
        assert (result["action"], {machine["node"] for machine in result["bought"]}) == (
            "create",
            {node.name for node in nodes},
        )
        assert [(node.labels["team"], node.gpus, TAINT in node["spec"]["taints"]) for node in nodes] == [
            ("ml", 8, True)
        ] * 2
    user_data = {
        cloud_name: next(line for line in sent(fleet, cloud_name) if "ata=" in line)
        for cloud_name in (Cloud.AWS, Cloud.LAMBDA)
    }
    assert b64decode(user_data[Cloud.AWS].partition("=")[2]) == b"[settings]\n"
    assert "DROVER_DRIVER_VERSION=580" in user_data[Cloud.LAMBDA]
    assert any(line.endswith("=AZRebalance") for line in sent(fleet, Cloud.AWS))

    await fleet.until(lambda: fleet.writes("events"), lambda events: len(events) == 2 * len(Cloud))
    before = await node_groups(fleet), cloud_writes(fleet), fleet.writes()
    again = await asyncio.gather(*(apply(fleet, cloud.value, spec) for cloud, spec in specs.items()))
    assert [(result["action"], result["size"]) for result in again] == [("unchanged", 2)] * len(Cloud)
    assert (await node_groups(fleet), cloud_writes(fleet), fleet.writes()) == before


async def test_every_example_applies_and_so_do_other_tools_files(fleet, clouds, tmp_path):
    (tmp_path / "eksctl.yaml").write_text(
        "kind: ClusterConfig\nmetadata: {name: lab, region: us-west-2}\n"
        "managedNodeGroups:\n"
        "- {name: small, instanceType: g6.xlarge, minSize: 0, desiredCapacity: 1, efaEnabled: false}\n"
    )
    [needs_plugin] = [path for path in EXAMPLES if path.name == "azure.yaml"]
    files = [word for path in (*EXAMPLES, "eksctl.yaml") if path != needs_plugin for word in ("-f", path)]
    outcome = await fleet.drover("apply", *files, "--json", status=0)
    assert "Ignored: metadata.name, managedNodeGroups[0].efaEnabled." in outcome.output
    groups = await node_groups(fleet)
    assert {
        operation["group"]: operation["result"]["action"] for operation in outcome.json["operations"]
    } == dict.fromkeys(groups, "create")
    assert [node.gpus for node in await members(fleet, "small")] == [1]
    templates = str(fleet.lab.clouds.emulators[Cloud.AWS].api._services["ec2"].templates)
    assert ("'VolumeSize': '80'" in templates, "'HttpTokens': 'required'" in templates) == (True, True)
    assert "so the nodes get Bottlerocket" in outcome.stdout
    assert "Group small is unchanged" in (await fleet.drover("apply", "-f", "eksctl.yaml", status=0)).output
    await fleet.apply(daemon_set("nvidia-device-plugin"))
    await fleet.drover("apply", "-f", needs_plugin, status=0)
    groups = await node_groups(fleet)
    assert len(groups) > len(EXAMPLES)
    assert {group["status"]["provider"] for group in groups.values()} == set(Cloud)


async def test_a_dry_run_lists_the_machines_cheapest_first_with_the_cost_and_writes_nothing(fleet, clouds):
    spec = spec_on(Cloud.AWS, accelerator=gpus("nvidia-l4", 1), minNodes=2, maxNodes=5)
    shown = (await fleet.drover("apply", "-f", "-", "--dry-run", stdin=manifests(l4=spec), status=0)).output
    assert shown.index("g6.xlarge") < shown.index("g6.2xlarge")
    assert "g6f" not in shown
    assert "from $0.80 an hour: $1.60 now, $4.00 at its maximum of 5. The lab's prices are made up." in shown
    assert (cloud_writes(fleet), fleet.writes(), await node_groups(fleet)) == ([], [], {})


async def test_each_refusal_says_what_to_change_and_creates_nothing(fleet, clouds):
    clouds[Cloud.AWS].model.conditions.limits["L-DB2E81BA"] = 6
    clouds[Cloud.GCP].api.add_external_pool("taken")

    def on_aws(**fields):
        return spec_on(Cloud.AWS, **fields)

    async def refused(spec, code, words, name="new"):
        assert words in await assert_apply_refused(fleet, name, spec, *code.split())

    two_sizes = ["Standard_D8s_v5", "Standard_NC4as_T4_v3"]
    await asyncio.gather(
        refused(on_aws(accelerator=gpus("H200")), "AcceleratorUnavailable", "It is sold in us-west-2b, us-west-2c"),
        refused(on_aws(accelerator=gpus("H1000")), "UnknownAccelerator", "Did you mean H100? Sold there: A100, A10G"),
        refused(on_aws(accelerator=gpus(count=3)), "UnknownGpuCount", "`countPerNode` can be 8."),
        refused(on_aws(accelerator=gpus("g6f", 1)), "FractionalGpu", "can only be pinned"),
        refused(on_aws(machineTypes=["p4d.24xlarge"]), "MachineMismatch", "p4d.24xlarge has 8 x A100 40 GB"),
        refused(on_aws(machineTypes=["p5.48xlarg"]), "UnknownMachineType", "Did you mean p5.48xlarge?"),
        refused(on_aws(availabilityZones=["us-east-1a"]), "UnknownZone", "It has us-west-2a, us-west-2b"),
        refused(on_aws(accelerator=None), "FieldMissing", "names no hardware"),
        refused(on_aws(region="eu-west-1"), "FieldNotAccepted", "the cluster of account aws is in us-west-2"),
        refused(on_aws(account="awz"), "UnknownAccount", "Did you mean aws?"),
        refused(on_aws(adopt="absent"), "UnknownPool", "no pool named absent"),
        refused(on_aws(driver={"owner": "gpu-operator"}), "DriverOwnerMissing", "has no NVIDIA GPU Operator"),
        refused(
            on_aws(accelerator=gpus("L4", 1), minNodes=2),
            "QuotaTooLow",
            "(L-DB2E81BA) is too low for 2 nodes: the need is 8 vCPUs, and the limit is 6",
        ),
        refused(spec_on(Cloud.AZURE, driver=None), "DriverOwnerMissing", "`azure.managedGpu: true`"),
        refused(spec_on(Cloud.GCP), "PoolExists", "`adopt: taken`", "taken"),
        refused(
            spec_on(Cloud.AZURE, accelerator=None, machineTypes=two_sizes, capacityType="CapacityBlock"),
            "NameNotAccepted CapacityTypeNotOffered TooManyMachineTypes MachineMismatch",
            "at most 12 lower-case letters",
            "with-a-hyphen",
        ),
        refused(
            spec_on(Cloud.LAMBDA, driver=None, accelerator=gpus(count=3), capacityType="Spot", disk={"sizeGb": 99}),
            "DriverOwnerMissing UnknownGpuCount CapacityTypeNotOffered FieldNotAccepted",
            "Set `driver.owner`",
        ),
    )
    assert (cloud_writes(fleet), fleet.writes(), await node_groups(fleet)) == ([], [], {})


async def test_a_model_that_two_vendors_make_needs_its_vendor(fleet, clouds):
    """No emulated cloud sells such a model, so the test puts one in the cached catalog of a separate region."""
    twins = [
        MachineType(name=vendor, gpu=Gpu(vendor=vendor, model="X1", count=8), cpus=8, memory_gib=8) for vendor in Vendor
    ]
    cache = CatalogCache(fleet.lab.folder.data, LambdaAccount.model_validate(clouds[Cloud.LAMBDA].account))
    cache.write(Catalog(provider=Cloud.LAMBDA, region="twins", read_at=datetime.now(UTC), machine_types=twins))
    spec = spec_on(Cloud.LAMBDA, region="twins", accelerator=gpus("X1"))
    words = await assert_apply_refused(
        fleet, "new", spec, "AmbiguousAccelerator", "FieldMissing"
    )  # the region has no image
    assert "amd and nvidia each make a X1. Set `accelerator.gpu.vendor`." in words
    assert (cloud_writes(fleet), await node_groups(fleet)) == ([], {})


async def test_a_group_without_gpus_is_made_on_each_hosted_cloud_and_an_empty_one_provisions_nothing(fleet, clouds):
    types = dict(zip(HOSTED, ("m7i.large", "Standard_D8s_v5", "e2-standard-8"), strict=True))
    await asyncio.gather(
        *(
            apply(
                fleet,
                cloud_name.value,
                spec_on(cloud_name, accelerator=None, machineTypes=types[cloud_name], minNodes=1),
            )
            for cloud_name in HOSTED
        ),
        *(apply(fleet, f"{cloud_name}empty", spec_on(cloud_name, maxNodes=0)) for cloud_name in Cloud),
    )
    for cloud in HOSTED:
        [node] = await members(fleet, cloud.value)
        assert (node.gpus, node.labels[marks.INSTANCE_TYPE]) == (0, types[cloud])
        await assert_made_once(fleet, cloud, f"{cloud}empty", 0)
    assert cloud_writes(fleet, Cloud.LAMBDA) == []


async def test_one_refusal_stops_a_whole_file_even_if_it_arises_only_from_the_groups_together(fleet, clouds):
    clouds[Cloud.AZURE].model.conditions.limits[azure.OFFERS[0].quota] = 100
    await fleet.patch("gpu-0", {"metadata": {"labels": {"rack": "a"}}})
    one = spec_on(Cloud.AZURE, minNodes=1, maxNodes=1)
    files = {
        "H1000": manifests(good=one, bad=spec_on(Cloud.AWS, accelerator=gpus("H1000"))),
        "1 node beside the groups before it": manifests(first=one, second=one),
        "Group first has the same nodes": manifests(first=on_node("gpu-0"), second={"nodeSelector": {"rack": "a"}}),
    }
    for words, text in files.items():
        assert words in (await fleet.drover("apply", "-f", "-", stdin=text, status=3)).output
    assert (cloud_writes(fleet), fleet.writes(), await node_groups(fleet)) == ([], [], {})


async def test_a_cloud_that_denies_the_creation_leaves_no_group(fleet, clouds):
    async def denied(cloud):
        clouds[cloud].inject_fault(ApiFaultKind.DENY)
        return await (await start_apply(fleet, cloud.value, spec_on(cloud, minNodes=1))).failure("CloudNotAllowed")

    for failure in await asyncio.gather(*map(denied, Cloud)):
        assert "Nothing is left of the group." in failure["cause"]
    assert ([emulator.model.ledger for emulator in clouds.values()], await node_groups(fleet)) == ([[]] * 4, {})


async def test_adopting_changes_nothing_in_the_pool_or_on_its_nodes_and_names_its_hazards(fleet, clouds):
    for cloud, emulator in clouds.items():
        emulator.model.seed(emulator.api.add_external_pool(f"{cloud}old", hazards=True), 2)
    await fleet.until(fleet.nodes, lambda nodes: len(nodes) == 12)

    for cloud in Cloud:
        spec = {"account": cloud.value, "adopt": f"{cloud}old"}
        assert "8 x H100" in await assert_apply_refused(
            fleet, "x", {**spec, "accelerator": gpus(vendor="amd")}, "MachineMismatch"
        )
        result = await apply(fleet, cloud.value, spec)
        assert (result["action"], result["size"], bool(result["warnings"])) == ("adopt", 2, cloud in HOSTED)
        assert (await apply(fleet, cloud.value, spec))["action"] == "unchanged"
    assert (cloud_writes(fleet), fleet.writes("nodes")) == ([], [])
    listed = (await fleet.drover("groups", "--json", status=0)).json["groups"]
    assert {(row["pool"], row["size"]) for row in listed} == {(f"{cloud}old", 2) for cloud in Cloud}


async def test_an_update_of_drovers_own_fields_calls_no_cloud_and_a_pool_has_one_group(fleet, clouds):
    spec = spec_on(Cloud.AWS)
    await apply(fleet, "h100", spec)
    before = cloud_writes(fleet)

    result = await apply(fleet, "h100", {**spec, "minNodes": 1, "maxNodes": 20, "budget": {"maxDisrupted": 2}})
    assert result["message"] == (
        "Group h100 is updated in place: minNodes 0 -> 1; maxNodes unset -> 20; budget.maxDisrupted unset -> 2."
    )
    assert "below its `minNodes` of 1" in result["warnings"][0]
    group = (await node_groups(fleet))["h100"]
    assert (group["spec"]["maxNodes"], group["status"]["pool"]["max_nodes"]) == (20, 20)
    changed = {**spec, "account": "gcp", "adopt": "other"}
    assert "cannot be changed in it: account, adopt." in await assert_apply_refused(
        fleet, "h100", changed, "ChangeNotSupported"
    )
    assert "Group h100 has that pool" in await assert_apply_refused(
        fleet, "twin", {**spec, "adopt": "h100"}, "GroupsOverlap"
    )
    assert cloud_writes(fleet) == before
    assert await group_actions(fleet, "h100") == ["creating", "created", "updated"]


async def test_a_group_by_selector_needs_no_cloud_and_never_gets_one(fleet, clouds):
    result = await apply(fleet, "rack", on_node("gpu-1"))
    assert (result["action"], result["size"]) == ("select", 1)
    assert "Group rack has gpu-1 too" in await assert_apply_refused(fleet, "twin", on_node("gpu-1"), "GroupsOverlap")
    assert "has no cloud" in await assert_apply_refused(
        fleet, "other", on_node("gpu-2", minNodes=1), "FieldNotAccepted"
    )
    assert "nodeSelector" in await assert_apply_refused(fleet, "rack", {"accelerator": gpus()}, "ChangeNotSupported")
    assert (await apply(fleet, "rack", on_node("gpu-2")))["action"] == "update"
    both = manifests(rack=on_node("gpu-2"), watched=on_node("gpu-2", kind="monitoring-only"))
    assert "They count as part of watched" in (await fleet.drover("apply", "-f", "-", stdin=both, status=0)).output
    assert ([list(emulator.calls) for emulator in clouds.values()], fleet.writes("nodes")) == ([[]] * 4, [])


async def test_the_groups_command_shows_size_gpus_cost_workloads_and_a_working_node_selector(fleet, clouds):
    await apply(fleet, "h100", spec_on(Cloud.AZURE, **COMMON, capacityType="Spot"))
    [view] = (await fleet.drover("groups", "h100", "--json", status=0)).json["groups"]
    aim = {"nodeSelector": view["node_selector"], "tolerations": view["tolerations"]}
    await fleet.apply(workloads.deployment("llm", gpus=3, pod_spec=aim))
    await apply(fleet, "rack", on_node("gpu-1"))

    table, detail, unknown = await asyncio.gather(
        fleet.drover("groups", status=0),
        fleet.drover("groups", "H100", status=0),
        fleet.drover("groups", "h10", status=2),
    )
    assert "h100 customer ready 2 (2-3) 3/16 5 0 8 x H100 80 GB $48.00 81% gpu-drover.io/group=h100" in table.output
    assert f"Deployment {fleet.namespace}/llm 1 3 $9.00" in table.output
    assert "$48.00, of which $39.00 (81%) is idle" in detail.output
    assert "rack customer ready 1 0/8 0 0 - - 100% kubernetes.io/hostname=gpu-1" in table.output
    row = next(line for line in detail.stdout.splitlines() if "llm" in line)
    assert (await fleet.pod("llm")).node in row
    assert "key: dedicated operator: Equal value: ml effect: NoSchedule" in detail.output
    assert "Did you mean h100?" in unknown.output


async def test_a_nodegroup_made_with_kubectl_provisions_nothing_until_applied_and_damage_is_named(fleet, clouds):
    spec = spec_on(Cloud.LAMBDA, minNodes=1)
    watched = manifest("watched", on_node("gpu-0", kind="monitoring-only"))
    await fleet.create(manifest("byhand", spec), watched)
    await fleet.patch(watched, {"spec": {"labels": {"not a key": "x"}}})
    listed = (await fleet.drover("groups", "--json", status=0)).json["groups"]
    assert {row["group"]: row["state"] for row in listed} == {"byhand": "not-applied", "watched": "unreadable"}
    assert cloud_writes(fleet) == []
    assert "monitoring-only" in (await fleet.drover("pause", "gpu-0", status=3)).output
    for dry_run in (True, False):
        mending = await start_apply(fleet, "watched", watched["spec"], dry_run=dry_run)
        assert "'not a key' is not a label's key" in (await mending.failure("RecordUnreadable"))["cause"]

    assert (await apply(fleet, "byhand", spec))["action"] == "create"
    await fleet.patch(manifest("byhand", spec), {"spec": {"labels": {"edited": "yes"}}})
    assert (await apply(fleet, "byhand", spec))[
        "message"
    ] == "Group byhand is updated in place: labels.edited yes -> unset."
    await fleet.patch(manifest("byhand", spec), {"status": {"pool": "scribbled"}})
    assert "In its status" in (await (await start_apply(fleet, "byhand", spec)).failure("RecordUnreadable"))["cause"]
    assert len(cloud_writes(fleet)) == 1


async def test_an_old_kubernetes_refuses_only_groups_with_gpus(fleet, clouds):
    """This test comes last, because the shared worker would have to import every SDK again after it."""
    await fleet.start_worker(min_kubernetes_for_gpus="1.999")
    assert "GPU groups need 1.999" in await assert_apply_refused(
        fleet, "new", spec_on(Cloud.LAMBDA), "KubernetesTooOld"
    )
    plain = spec_on(Cloud.LAMBDA, accelerator=None, driver=None, machineTypes="cpu_4x_general", minNodes=1)
    await apply(fleet, "plain", plain)
    assert [node.gpus for node in await members(fleet, "plain")] == [0]
