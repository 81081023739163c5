"""Grafana Alerting's webhook: Alertmanager's body, which it can sign."""

import hmac
import re
import time

from drover.alerts.alertmanager import AlertmanagerAlert, parse_alert_group
from drover.alerts.parsing import unusable_alert
from drover.alerts.request import AlertRequest, Unauthenticated, parse_without_blocking
from drover.alerts.tokens import require_token, tokens_match
from drover.model.alerts.alert import Alert, AlertSource, AlertStatus
from drover.model.common.validation import normalise_name
from drover.model.settings.server import ServerSettings

STALE_SECONDS = 300


async def receive(delivery: AlertRequest, token: str, settings: ServerSettings) -> list[Alert]:
    """The token is also the key of the signature. A request that is signed is judged by that alone."""
    if not (signature := delivery.header(settings.grafana_signature_header)):
        require_token(delivery, token)
        return await parse_without_blocking(parse_alerts, await delivery.body())
    stamp = delivery.header(settings.grafana_timestamp_header)
    if not re.fullmatch("[0-9]{1,12}", stamp):
        way_out = f"Set the contact point's timestamp header to {settings.grafana_timestamp_header}."
        raise Unauthenticated("The signature has no timestamp, so it could be replayed.", way_out)
    if abs(time.time() - int(stamp)) > STALE_SECONDS:
        raise Unauthenticated(
            f"The signature's timestamp is more than {STALE_SECONDS} s from now.", "Check both clocks."
        )
    body = await delivery.body()
    if not tokens_match(signature.lower(), hmac.digest(token.encode(), f"{stamp}:".encode() + body, "sha256").hex()):
        raise Unauthenticated("The signature is wrong.", "Give the contact point Drover's token as its HMAC secret.")
    return await parse_without_blocking(parse_alerts, body)


def parse_alerts(body: bytes) -> list[Alert]:
    return parse_alert_group(body, AlertSource.GRAFANA, _alert)


def _alert(member: AlertmanagerAlert) -> Alert:
    """A rule whose query is broken fires with all its labels, the severity among them."""
    alert = member.as_alert(AlertSource.GRAFANA)
    for_want_of_data = normalise_name(member.annotation("grafana_state_reason")) in ("nodata", "error")
    if alert.name in ("DatasourceNoData", "DatasourceError") or (
        for_want_of_data and alert.status is AlertStatus.FIRING
    ):
        cause = "Grafana's query failed or found no data, which says nothing of a node."
        return unusable_alert(AlertSource.GRAFANA, cause, alert.key, labels=alert.labels, status=alert.status)
    return alert
