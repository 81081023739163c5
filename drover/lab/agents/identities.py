"""The tokens that a kubelet would mount in an agent's pod. The lab's agents have no pod, so theirs name a Node."""

from drover.kube.auth.tokens import issue_token
from drover.kube.client import Json, KubeClient
from drover.lab.kube import objects
from drover.model.health.agent_identity import AGENT_ACCOUNT
from drover.settings import DEFAULT_NAMESPACE

_LONGER_THAN_A_LAB_SECONDS = 365 * 24 * 3600


async def token_bound_to(kube: KubeClient, node: Json, *audiences: str) -> str:
    """Issue an agent's token that is bound to the Node. With no audience, the token is for the API server."""
    bound = {"apiVersion": "v1", "kind": "Node", "name": objects.name(node), "uid": objects.uid(node)}
    spec = {"audiences": audiences, "boundObjectRef": bound, "expirationSeconds": _LONGER_THAN_A_LAB_SECONDS}
    return (await issue_token(kube, DEFAULT_NAMESPACE, AGENT_ACCOUNT, spec)).text
