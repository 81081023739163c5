"""The service accounts and audiences by which workers, servers and agents prove who they are.

A token that is sent to an agent has that agent's node as its only audience, so no other agent accepts it and neither
does the API server. A token that an agent sends is bound to its pod or its Node, so the API server names that node.
"""

import base64
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum

AGENT_ACCOUNT = "gpu-drover-agent"
SERVER_AUDIENCE = "gpu-drover.io/server"


class AgentCaller(StrEnum):
    """The service accounts used to call agents. No pod runs as one of them, so no kubelet can get their tokens."""

    OPERATOR = "gpu-drover-agent-operator"  # Workers use it, and may call every route.
    READER = "gpu-drover-agent-reader"  # Servers and commands use it, and may call only the GET routes.


@dataclass(frozen=True)
class TokenIdentity:
    """The API server's answer to the review of a valid token."""

    username: str
    node: str = ""  # The node that the token is bound to, directly or through a pod.


# Takes a token and the audience that it must have, and returns None if it is not valid for that audience.
TokenReviewer = Callable[[str, str], Awaitable[TokenIdentity | None]]


def agent_audience(node: str) -> str:
    return f"gpu-drover.io/agent/{node}"


def account_username(namespace: str, account: str) -> str:
    return f"system:serviceaccount:{namespace}:{account}"


def claimed_expiry(token: str, audience: str) -> float | None:
    """Return the token's unverified expiry time, or None if the token is not a JWT for this audience."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        return float(claims["exp"]) if audience in claims["aud"] else None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
