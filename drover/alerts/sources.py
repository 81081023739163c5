"""Who may post to `/alerts/<source>`."""

from collections.abc import Callable
from functools import partial

from drover.alerts import agent, alertmanager, aws, generic, grafana, sns
from drover.alerts.delivery import Delivery, Receiver, read_aside
from drover.alerts.tokens import alert_token, require_token
from drover.model.alerts.alert import Alert, Source
from drover.model.health.agent_identity import Review
from drover.settings import Settings


def receivers(settings: Settings, review: Review, fetch: sns.Fetch = sns.fetch) -> dict[str, Receiver]:
    own = settings.server
    topics = sns.Sns(own.sns_topics, fetch)

    async def by_token(read: Callable[[bytes], list[Alert]], delivery: Delivery) -> list[Alert]:
        require_token(delivery, alert_token(own.token_file))
        return await read_aside(read, await delivery.body())

    async def from_grafana(delivery: Delivery) -> list[Alert]:
        return await grafana.receive(delivery, alert_token(own.token_file), own)

    async def from_aws(delivery: Delivery) -> list[Alert]:
        return await (topics.receive(delivery) if sns.is_signed(delivery) else by_token(aws.read, delivery))

    return {
        Source.ALERTMANAGER: partial(by_token, alertmanager.read),
        Source.GRAFANA: from_grafana,
        Source.AWS: from_aws,
        Source.GENERIC: partial(by_token, generic.read),
        Source.AGENT: partial(agent.receive, settings=settings, review=review),
    }
