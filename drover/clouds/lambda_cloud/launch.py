"""Builds the request that launches one instance."""

import re
from hashlib import sha256
from secrets import token_hex

from drover.clouds.lambda_cloud.api import Api, Json
from drover.clouds.lambda_cloud.pools import GROUP_TAG, NODE_TAG, provider_id
from drover.clouds.lambda_cloud.startup import StartupScript
from drover.model.clouds.pools import PoolSpec
from drover.model.common import marks

MAX_GROUP_NAME_LENGTH = 44  # With both suffixes, this reaches a host name's limit of 63.
_PLAIN_IMAGE = "ubuntu-24-04"  # Lambda's default image has a driver, which would conflict with `driver.owner`'s.
_IMAGE_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


def instance_name(pool: str, token: str) -> str:
    """Return a name that is valid in a host name, even though an adopted pool's tag can be any text."""
    stem = re.sub(r"[^a-z0-9-]+", "-", pool.lower()).lstrip("-")[:MAX_GROUP_NAME_LENGTH] or "node"
    return f"{stem}-{sha256(token.encode()).hexdigest()[:12]}"


def ssh_key_name(api: Api, wanted: PoolSpec) -> str:
    return wanted.spec.lambda_.ssh_key or api.account.ssh_key


def image_selector(wanted: PoolSpec) -> tuple[str, str]:
    """Return the field that selects the image, and its value."""
    chosen = wanted.spec.image or _PLAIN_IMAGE
    return "id" if _IMAGE_ID.fullmatch(chosen) else "family", chosen


def node_variables(wanted: PoolSpec, node: str, machine_type: str) -> dict[str, str]:
    """Return the start-up script's variables. Labels and taints are in the format of the kubelet's flags."""
    labels = {
        # No cloud controller sets these two.
        "node.kubernetes.io/instance-type": machine_type,
        "topology.kubernetes.io/region": wanted.region,
        **wanted.labels,
        marks.GROUP: wanted.group,
    }
    return {
        "DROVER_NODE_NAME": node,
        "DROVER_PROVIDER_ID": provider_id(node),
        "DROVER_NODE_LABELS": ",".join(f"{key}={value}" for key, value in labels.items()),
        "DROVER_NODE_TAINTS": ",".join(map(str, wanted.initial_taints)),
        "DROVER_DRIVER_VERSION": wanted.spec.driver.version,
        "DROVER_KUBERNETES_VERSION": wanted.spec.kubernetes_version,
    }


def launch_request(api: Api, wanted: PoolSpec, script: StartupScript, name: str, machine_type: str) -> Json:
    node = f"{name}-{token_hex(3)[:5]}"  # It is random, so duplicate launches never share a Node or a provider ID.
    tags = {**wanted.spec.tags, GROUP_TAG: wanted.name, NODE_TAG: node}
    options = wanted.spec.lambda_
    request = {
        "region_name": wanted.region,
        "instance_type_name": machine_type,
        "ssh_key_names": [ssh_key_name(api, wanted)],
        "name": name,
        "hostname": node,
        "image": dict([image_selector(wanted)]),
        "user_data": script.user_data(node_variables(wanted, node, machine_type)),
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
        "file_system_names": options.file_systems,
        "firewall_rulesets": [{"id": ruleset} for ruleset in options.firewall_rulesets],
    }
    return {field: value for field, value in request.items() if value}
