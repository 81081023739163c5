"""Issues service-account tokens and verifies them, through the API server."""

import asyncio
import random
import time
from dataclasses import dataclass

from drover.kube.client import Json, KubeClient, ignore_status
from drover.model.common.errors import Code, DroverError
from drover.model.health.agent_identity import AgentCaller, TokenIdentity, agent_audience, claimed_expiry

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_NODE_NAME = "authentication.kubernetes.io/node-name"
_TIMEOUT_SECONDS = 10
_REVIEWS_AT_ONCE = 16  # Anyone who can reach an agent or a server can cause a review.
# A worker's token serves about 30 sweeps, so a sweep costs the API server little. A reader's is used once.
_LIFETIME_SECONDS = {AgentCaller.OPERATOR: 4 * 3600, AgentCaller.READER: 600}


@dataclass(frozen=True)
class IssuedToken:
    text: str
    renew_at: float  # Both times are on the monotonic clock.
    expires_at: float


async def issue_token(client: KubeClient, namespace: str, account: str, spec: Json) -> IssuedToken:
    """Send a TokenRequest. The renewal time is random, so that a fleet's tokens are not all renewed in one sweep."""
    asked_at = time.monotonic()
    issued = await _create(client, f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", spec)
    lifetime = issued["spec"]["expirationSeconds"]  # A cluster may grant less than was requested.
    return IssuedToken(issued["status"]["token"], asked_at + lifetime * random.uniform(0.4, 0.9), asked_at + lifetime)


class AgentTokens:
    """Keeps one token for each node's agent."""

    def __init__(self, client: KubeClient, namespace: str, caller: AgentCaller) -> None:
        self._client = client
        self._namespace = namespace
        self._caller = caller
        self._tokens: dict[str, IssuedToken] = {}  # Keyed by node, in order of issue.

    async def for_node(self, node: str) -> str:
        """Return a token for the node's agent. If renewal fails, keep using the old token until it expires."""
        cached = self._tokens.get(node)
        if cached and time.monotonic() < cached.renew_at:
            return cached.text
        try:
            issued = await self._issue(node)
        except DroverError:
            if cached and time.monotonic() < cached.expires_at:
                return cached.text
            raise
        self.forget(node)
        self._tokens[node] = issued
        while self._tokens[oldest := next(iter(self._tokens))].expires_at < time.monotonic():
            del self._tokens[oldest]
        return issued.text

    def forget(self, node: str) -> None:
        self._tokens.pop(node, None)

    async def _issue(self, node: str) -> IssuedToken:
        spec = {"audiences": [agent_audience(node)], "expirationSeconds": _LIFETIME_SECONDS[self._caller]}
        with ignore_status(404):
            return await issue_token(self._client, self._namespace, self._caller, spec)
        raise DroverError(Code.BAD_SETTINGS, f"The namespace {self._namespace} has no service account {self._caller}.")


class TokenReviews:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._review_slots = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def review(self, token: str, audience: str) -> TokenIdentity | None:
        """Return the token's identity, or None if it is invalid for this audience. Raise if the review fails."""
        if claimed_expiry(token, audience) is None:
            return None
        async with self._review_slots:
            status = (await _create(self._client, _REVIEWS, {"token": token, "audiences": [audience]}))["status"]
        # An authenticator that knows nothing of audiences accepts a token without naming ours.
        if not status.get("authenticated") or audience not in status.get("audiences", ()):
            return None
        user = status["user"]
        return TokenIdentity(user["username"], next(iter(user.get("extra", {}).get(_NODE_NAME, ())), ""))


async def _create(client: KubeClient, path: str, spec: Json) -> Json:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await client.create(path, {"spec": spec})
    except TimeoutError:
        raise client.unreachable_error("no answer") from None
