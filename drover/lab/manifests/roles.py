"""Binds the chart's roles to the lab's users, so that the lab needs no Helm and no Drover process is an admin."""

from collections.abc import Iterator

from drover.kube.client import Json
from drover.kube.rbac import load_roles
from drover.lab.runtime.control_plane import SERVER_USER, WORKER_USER
from drover.model.health.agent_identity import AGENT_ACCOUNT, AgentCaller, account_username

_RBAC = "rbac.authorization.k8s.io"


def roles_and_bindings(namespace: str) -> Iterator[Json]:
    users = {"worker": WORKER_USER, "server": SERVER_USER, "agent": account_username(namespace, AGENT_ACCOUNT)}
    for account in (AGENT_ACCOUNT, *AgentCaller):
        yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}}
    for role in load_roles(namespace):
        kind, name = "Role" if role.namespace else "ClusterRole", f"lab-{role.name}"
        meta = {"name": name} | ({"namespace": role.namespace} if role.namespace else {})
        head = {"apiVersion": f"{_RBAC}/v1", "metadata": meta}
        yield {**head, "kind": kind, "rules": role.rules}
        yield {
            **head,
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": users[holder]} for holder in role.holders],
        }
