"""Authenticates the callers of an agent."""

import hmac
import time
from pathlib import Path
from typing import Protocol

from drover.agent_token import read_token
from drover.model.health import agent_identity
from drover.model.health.agent_identity import AgentCaller, TokenReviewer, account_username, agent_audience

_PRUNE_SECONDS = 60


class Authenticator(Protocol):
    async def identify(self, token: str, node: str) -> AgentCaller | None:
        """Return the caller, or None if this node's agent rejects the token. Raise if the token cannot be verified."""


class TokenReviewAuthenticator:
    """Accepts the tokens that were issued for the agent's own node.

    The API server is asked about each token once. A worker can thus still check and reboot a node that has since lost
    its kubelet or its route to the API server.
    """

    def __init__(self, review: TokenReviewer, namespace: str) -> None:
        self._review = review
        self._callers = {account_username(namespace, caller): caller for caller in AgentCaller}
        self._accepted: dict[tuple[str, str], tuple[AgentCaller, float]] = {}  # (token, node): (caller, expiry)
        self._prune_at = 0.0

    async def identify(self, token: str, node: str) -> AgentCaller | None:
        now, audience = time.time(), agent_audience(node)
        if (accepted := self._accepted.get((token, node))) and now < accepted[1]:
            return accepted[0]
        identity = await self._review(token, audience)
        caller = self._callers.get(identity.username) if identity else None
        if caller:
            if now >= self._prune_at:
                self._accepted = {key: entry for key, entry in self._accepted.items() if now < entry[1]}
                self._prune_at = now + _PRUNE_SECONDS
            self._accepted[token, node] = caller, agent_identity.claimed_expiry(token, audience) or now
        return caller


class SharedTokenAuthenticator:
    """Accepts the secret in `agent.token_file`, for an agent that has no Kubernetes credentials."""

    def __init__(self, token_file: Path) -> None:
        read_token(token_file)
        self._token_file = token_file

    async def identify(self, token: str, node: str) -> AgentCaller | None:
        matches = hmac.compare_digest(token.encode(errors="replace"), read_token(self._token_file).encode())
        return AgentCaller.OPERATOR if matches else None
