"""Grafana Alerting's webhook: Alertmanager's body, which it can sign."""

import hmac
import re
import time

from drover.alerts.alertmanager import Member, read_group
from drover.alerts.bodies import unusable
from drover.alerts.delivery import Delivery, Unproven, read_aside
from drover.alerts.tokens import require_token, same
from drover.model.alerts.alert import Alert, AlertStatus, Source
from drover.model.common.validation import letters
from drover.model.settings.server import ServerSettings

STALE_SECONDS = 300


async def receive(delivery: Delivery, token: str, settings: ServerSettings) -> list[Alert]:
    """The token is also the key of the signature. A request that is signed is judged by that alone."""
    if not (signature := delivery.header(settings.grafana_signature_header)):
        require_token(delivery, token)
        return await read_aside(read, await delivery.body())
    stamp = delivery.header(settings.grafana_timestamp_header)
    if not re.fullmatch("[0-9]{1,12}", stamp):
        way_out = f"Set the contact point's timestamp header to {settings.grafana_timestamp_header}."
        raise Unproven("The signature has no timestamp, so it could be replayed.", way_out)
    if abs(time.time() - int(stamp)) > STALE_SECONDS:
        raise Unproven(f"The signature's timestamp is more than {STALE_SECONDS} s from now.", "Check both clocks.")
    body = await delivery.body()
    if not same(signature.lower(), hmac.digest(token.encode(), f"{stamp}:".encode() + body, "sha256").hex()):
        raise Unproven("The signature is wrong.", "Give the contact point Drover's token as its HMAC secret.")
    return await read_aside(read, body)


def read(body: bytes) -> list[Alert]:
    return read_group(body, Source.GRAFANA, _alert)


def _alert(member: Member) -> Alert:
    """A rule whose query is broken fires with all its labels, the severity among them."""
    alert = member.as_alert(Source.GRAFANA)
    for_want_of_data = letters(member.annotation("grafana_state_reason")) in ("nodata", "error")
    if alert.name in ("DatasourceNoData", "DatasourceError") or (
        for_want_of_data and alert.status is AlertStatus.FIRING
    ):
        cause = "Grafana's query failed or found no data, which says nothing of a node."
        return unusable(Source.GRAFANA, cause, alert.key, labels=alert.labels, status=alert.status)
    return alert
