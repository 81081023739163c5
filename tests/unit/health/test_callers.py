"""Tests how long workers and agents cache a token, and what they do while the API server is unreachable."""

import base64
import json
import time

import pytest

from drover.health.authentication import TokenReviewAuthenticator
from drover.kube.auth.tokens import AgentTokens, TokenReviews
from drover.model.common.errors import Code, DroverError
from drover.model.health.agent_identity import AgentCaller, account_username, agent_audience

AUDIENCE = agent_audience("gpu-0")


def token_with(**claims):
    return f"header.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


class ApiServer:
    def __init__(self):
        self.requests, self.away, self.audiences = 0, False, [AUDIENCE]

    async def create(self, path, body):
        self.requests += 1
        if self.away:
            raise DroverError(Code.CLUSTER_UNREACHABLE, "It is away.")
        user = {"username": account_username("gpu-drover", AgentCaller.OPERATOR)}
        status = {"token": f"token-{self.requests}", "authenticated": True, "user": user, "audiences": self.audiences}
        return {"spec": {"expirationSeconds": 1000}, "status": status}


@pytest.fixture
def api():
    return ApiServer()


@pytest.fixture
def callers(api):
    return TokenReviewAuthenticator(TokenReviews(api).review, "gpu-drover")


async def test_an_agent_has_a_token_reviewed_once_and_accepts_it_until_it_expires(api, callers, monkeypatch):
    expiry = time.time() + 1000
    token = token_with(aud=[AUDIENCE], exp=expiry)
    assert await callers.identify(token, "gpu-0") is AgentCaller.OPERATOR
    api.away = True
    assert await callers.identify(token, "gpu-0") is AgentCaller.OPERATOR
    assert await callers.identify(token, "gpu-1") is None
    monkeypatch.setattr(time, "time", lambda: expiry)
    with pytest.raises(DroverError, match="away"):
        await callers.identify(token, "gpu-0")


async def test_a_review_that_does_not_confirm_the_audience_is_a_refusal(api, callers):
    api.audiences = []
    assert await callers.identify(token_with(aud=[AUDIENCE], exp=time.time() + 1000), "gpu-0") is None


@pytest.mark.parametrize("token", ["", "a.b.c", "a.é.c", "a.W10.c", token_with(aud=7), token_with(aud=[AUDIENCE])])
async def test_what_is_not_a_token_for_this_node_is_refused_without_a_review(api, callers, token):
    assert (await callers.identify(token, "gpu-0"), api.requests) == (None, 0)


async def test_a_worker_renews_a_token_early_and_uses_the_old_one_while_it_cannot(api, monkeypatch):
    tokens, began = AgentTokens(api, "gpu-drover", AgentCaller.OPERATOR), time.monotonic()

    async def after(seconds):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: began + seconds)
            return await tokens.for_node("gpu-0")

    assert [await after(seconds) for seconds in (0, 390, 910)] == ["token-1", "token-1", "token-2"]
    api.away = True
    assert await after(1900) == "token-2"
    with pytest.raises(DroverError, match="away"):
        await after(1920)
