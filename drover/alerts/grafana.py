"""Receives Grafana Alerting's webhook, which has Alertmanager's body and may be signed."""

import hmac
import re
import time

from drover.alerts.alertmanager import AlertmanagerAlert, parse_alert_group
from drover.alerts.parsing import unusable_alert
from drover.alerts.request import AlertRequest, Unauthenticated, parse_without_blocking
from drover.alerts.tokens import tokens_match
from drover.model.alerts.alert import Alert, AlertSource, AlertStatus
from drover.model.common.validation import normalise_name
from drover.model.settings.server import ServerSettings

STALE_SECONDS = 300


async def receive_signed(request: AlertRequest, token: str, settings: ServerSettings) -> list[Alert]:
    """Verify the request's signature, whose HMAC key is the token, and parse the request."""
    signature = request.header(settings.grafana_signature_header)
    timestamp = request.header(settings.grafana_timestamp_header)
    if not re.fullmatch("[0-9]{1,12}", timestamp):
        way_out = f"Set the contact point's timestamp header to {settings.grafana_timestamp_header}."
        raise Unauthenticated("The signature has no timestamp, so it could be replayed.", way_out)
    if abs(time.time() - int(timestamp)) > STALE_SECONDS:
        cause = f"The signature's timestamp is more than {STALE_SECONDS} s from now."
        raise Unauthenticated(cause, "Check both clocks.")
    body = await request.body()
    expected = hmac.digest(token.encode(), f"{timestamp}:".encode() + body, "sha256").hex()
    if not tokens_match(signature.lower(), expected):
        raise Unauthenticated("The signature is wrong.", "Give the contact point Drover's token as its HMAC secret.")
    return await parse_without_blocking(parse_alerts, body)


def parse_alerts(body: bytes) -> list[Alert]:
    return parse_alert_group(body, AlertSource.GRAFANA, _alert)


def _alert(member: AlertmanagerAlert) -> Alert:
    """Convert one alert. A rule whose query fails fires with all its labels and its severity, so it is unusable."""
    alert = member.as_alert(AlertSource.GRAFANA)
    query_failed = normalise_name(member.annotation("grafana_state_reason")) in ("nodata", "error")
    if alert.name in ("DatasourceNoData", "DatasourceError") or (query_failed and alert.status is AlertStatus.FIRING):
        cause = "Grafana's query failed or found no data, which says nothing of a node."
        return unusable_alert(AlertSource.GRAFANA, cause, alert.key, labels=alert.labels, status=alert.status)
    return alert
