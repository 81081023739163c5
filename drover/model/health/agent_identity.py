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
    """The service accounts in whose names agents are called. No pod runs as one, so no kubelet can get its token."""

    OPERATOR = "gpu-drover-agent-operator"  # for workers: every route
    READER = "gpu-drover-agent-reader"  # for servers and commands: only the GET routes


@dataclass(frozen=True)
class TokenIdentity:
    """What the API server says of a token that is valid."""

    username: str
    node: str = ""  # that it is bound to, directly or through a pod


# Takes a token and the audience that it must have, and returns None if it is not valid for that audience.
TokenReviewer = Callable[[str, str], Awaitable[TokenIdentity | None]]


def agent_audience(node: str) -> str:
    return f"gpu-drover.io/agent/{node}"


def account_username(namespace: str, account: str) -> str:
    return f"system:serviceaccount:{namespace}:{account}"


def claimed_expiry(token: str, audience: str) -> float | None:
    """When the token says that it expires, or None unless it is a JWT that names this audience. Nothing is verified."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
        return float(claims["exp"]) if audience in claims["aud"] else None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
