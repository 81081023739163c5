"""Maps each source in `/alerts/<source>` to the function that authenticates and parses its requests."""

from collections.abc import Callable
from functools import partial

from drover.alerts import agent, alertmanager, aws, generic, grafana, sns
from drover.alerts.request import AlertReceiver, AlertRequest, parse_without_blocking
from drover.alerts.tokens import read_alert_token, require_token
from drover.model.alerts.alert import Alert, AlertSource
from drover.model.health.agent_identity import TokenReviewer
from drover.settings import Settings


def build_receivers(
    settings: Settings, review: TokenReviewer, fetch: sns.Fetch = sns.fetch
) -> dict[str, AlertReceiver]:
    server = settings.server
    signed = sns.SnsReceiver(server.sns_topics, fetch)

    async def by_token(parse: Callable[[bytes], list[Alert]], request: AlertRequest) -> list[Alert]:
        require_token(request, read_alert_token(server.token_file))
        return await parse_without_blocking(parse, await request.body())

    async def from_grafana(request: AlertRequest) -> list[Alert]:
        if not request.header(server.grafana_signature_header):
            return await by_token(grafana.parse_alerts, request)
        return await grafana.receive_signed(request, read_alert_token(server.token_file), server)

    async def from_aws(request: AlertRequest) -> list[Alert]:
        return await (signed.receive(request) if sns.is_signed(request) else by_token(aws.parse_alerts, request))

    return {
        AlertSource.ALERTMANAGER: partial(by_token, alertmanager.parse_alerts),
        AlertSource.GRAFANA: from_grafana,
        AlertSource.AWS: from_aws,
        AlertSource.GENERIC: partial(by_token, generic.parse_alerts),
        AlertSource.AGENT: partial(agent.receive, settings=settings, review=review),
    }
