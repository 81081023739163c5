"""Receives a node agent's report that its kernel has logged a fault.

An agent can report only for the node that its token is bound to. A report has no diagnosis: a worker runs a check.
"""

from datetime import UTC, datetime

from pydantic import BaseModel

from drover.agent_token import read_token
from drover.alerts.parsing import parse_json, parse_model
from drover.alerts.request import AlertRequest, Unauthenticated
from drover.alerts.tokens import presented_tokens, tokens_match
from drover.model.alerts.alert import Alert, AlertSource
from drover.model.common.requests import NodeName
from drover.model.health.agent_identity import AGENT_ACCOUNT, SERVER_AUDIENCE, TokenReviewer, account_username
from drover.settings import Settings


class _FaultReport(BaseModel, extra="forbid"):
    node: NodeName


async def receive(request: AlertRequest, settings: Settings, review: TokenReviewer) -> list[Alert]:
    token = next(iter(presented_tokens(request)), "")
    if settings.agent.token_file and tokens_match(token, read_token(settings.agent.token_file)):
        return parse_alerts(await request.body())
    identity = await review(token, SERVER_AUDIENCE) if token else None
    if not (identity and identity.node and identity.username == account_username(settings.namespace, AGENT_ACCOUNT)):
        way_out = f"Send a token of {AGENT_ACCOUNT} for the audience {SERVER_AUDIENCE}, bound to a pod or a Node."
        raise Unauthenticated(f"The token is {'wrong' if token else 'missing'}.", way_out)
    [alert] = parse_alerts(await request.body())
    if alert.node != identity.node:
        raise Unauthenticated(f"The agent of {identity.node} cannot report for {alert.node}.")
    return [alert]


def parse_alerts(body: bytes) -> list[Alert]:
    """Return the report as an alert, stamped with the time so that it is not taken for a repeat of the last one."""
    report = parse_model(_FaultReport, parse_json(body))
    return [Alert(node=report.node, source=AlertSource.AGENT, starts_at=datetime.now(UTC))]
