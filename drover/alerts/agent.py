"""A node agent's word that its kernel has logged a fault.

An agent can speak only for the node that its token is bound to. Its word carries no verdict: a worker asks for a check.
"""

from datetime import UTC, datetime

from pydantic import BaseModel

from drover.agent_token import read_token
from drover.alerts.bodies import as_json, as_model
from drover.alerts.delivery import Delivery, Unproven
from drover.alerts.tokens import same, shown_tokens
from drover.model.alerts.alert import Alert, Source
from drover.model.common.requests import NodeName
from drover.model.health.agent_identity import AGENT_ACCOUNT, SERVER_AUDIENCE, Review, account_username
from drover.settings import Settings


class _Nudge(BaseModel, extra="forbid"):
    node: NodeName


async def receive(delivery: Delivery, settings: Settings, review: Review) -> list[Alert]:
    token = next(iter(shown_tokens(delivery)), "")
    if settings.agent.token_file and same(token, read_token(settings.agent.token_file)):
        return read(await delivery.body())
    identity = await review(token, SERVER_AUDIENCE) if token else None
    if not (identity and identity.node and identity.username == account_username(settings.namespace, AGENT_ACCOUNT)):
        way_out = f"Send a token of {AGENT_ACCOUNT} for the audience {SERVER_AUDIENCE}, bound to a pod or a Node."
        raise Unproven(f"The token is {'wrong' if token else 'missing'}.", way_out)
    [alert] = read(await delivery.body())
    if alert.node != identity.node:
        raise Unproven(f"The agent of {identity.node} cannot report for {alert.node}.")
    return [alert]


def read(body: bytes) -> list[Alert]:
    """With a time, so that it is no repeat of the node's last one."""
    return [Alert(node=as_model(_Nudge, as_json(body)).node, source=Source.AGENT, starts_at=datetime.now(UTC))]
