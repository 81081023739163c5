"""What Drover must be allowed to do in its cluster. `roles.yaml` is a link to the Helm chart's own file."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import product

import yaml

from drover.kube.client import Json, KubeClient

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@dataclass(frozen=True)
class RbacRole:
    name: str
    holders: list[str]
    namespace: str  # This is empty for a cluster-wide role.
    rules: list[Json]
    for_agents_by_proxy: bool
    for_webhook: bool  # The chart makes such a role only with assisted drains.

    def permissions(self) -> Iterator[Json]:
        """Yield each permission as the `resourceAttributes` of an access review."""
        for rule in self.rules:
            names = rule.get("resourceNames", [""])
            for group, path, verb, name in product(rule["apiGroups"], rule["resources"], rule["verbs"], names):
                resource, _, subresource = path.partition("/")
                what = {"group": group, "resource": resource, "subresource": subresource, "name": name}
                yield {"verb": verb, "namespace": self.namespace, **what}


def load_roles(own_namespace: str) -> list[RbacRole]:
    roles, namespaces = [], {"cluster": "", "own": own_namespace}
    for name, role in yaml.safe_load((files("drover.kube") / "roles.yaml").read_text()).items():
        namespace = namespaces.get(role["scope"], role["scope"])
        conditions = "agentsByProxy" in role, "forWebhook" in role
        roles.append(RbacRole(name, role["holders"], namespace, role["rules"], *conditions))
    return roles


async def missing_permissions(client: KubeClient, namespace: str, *, agents_by_proxy: bool) -> list[str]:
    """Describe each permission that a worker needs and these credentials lack."""
    held = (role for role in load_roles(namespace) if "worker" in role.holders and not role.for_webhook)
    needed = [right for role in held if agents_by_proxy or not role.for_agents_by_proxy for right in role.permissions()]
    answers = await asyncio.gather(*(is_allowed(client, right) for right in needed))
    return [_describe(right) for right, allowed in zip(needed, answers, strict=True) if not allowed]


async def is_allowed(client: KubeClient, right: Json) -> bool:
    return bool((await client.create(_REVIEWS, {"spec": {"resourceAttributes": right}}))["status"]["allowed"])


def _describe(right: Json) -> str:
    resource = "/".join(filter(None, (right["resource"], right["subresource"])))
    return f"{right['verb']} {'.'.join(filter(None, (resource, right['group'])))}"
