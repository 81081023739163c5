"""Who may post to `/alerts/<source>`."""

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
    own = settings.server
    topics = sns.SnsReceiver(own.sns_topics, fetch)

    async def by_token(read: Callable[[bytes], list[Alert]], delivery: AlertRequest) -> list[Alert]:
        require_token(delivery, read_alert_token(own.token_file))
        return await parse_without_blocking(read, await delivery.body())

    async def from_grafana(delivery: AlertRequest) -> list[Alert]:
        return await grafana.receive(delivery, read_alert_token(own.token_file), own)

    async def from_aws(delivery: AlertRequest) -> list[Alert]:
        return await (topics.receive(delivery) if sns.is_signed(delivery) else by_token(aws.parse_alerts, delivery))

    return {
        AlertSource.ALERTMANAGER: partial(by_token, alertmanager.parse_alerts),
        AlertSource.GRAFANA: from_grafana,
        AlertSource.AWS: from_aws,
        AlertSource.GENERIC: partial(by_token, generic.parse_alerts),
        AlertSource.AGENT: partial(agent.receive, settings=settings, review=review),
    }
