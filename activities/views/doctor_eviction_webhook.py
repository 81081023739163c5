"""Checks that the API server gets answers from the webhook on evictions, and that its certificate is being renewed."""

from datetime import UTC, datetime, timedelta

from drover.kube.client import ApiError, Json, KubeClient
from drover.kube.eviction_webhook.configuration import CONFIGURATION_PATH, probe
from drover.model.common.marks import EVICTION_WEBHOOK
from drover.model.settings.assist import AssistSettings
from drover.model.views.doctor import Symptom
from drover.settings import Settings

_CHECK = "assisted drains"
_NEAR_ITS_END = timedelta(days=14)
_UNASSISTED = "so other tools' evictions are not assisted."


async def diagnose_eviction_webhook(kube: KubeClient, settings: Settings) -> list[Symptom]:
    enabled = settings.assist_drains.enabled
    try:
        configuration = await kube.find(CONFIGURATION_PATH)
        valid_until = await probe(kube, configuration) if configuration else None
    except ApiError as error:  # With assisted drains off, the chart gives no right to look.
        return [Symptom.from_error(_CHECK, error)] if enabled else []
    if not configuration:
        detail = f"The webhook {EVICTION_WEBHOOK} is not registered, {_UNASSISTED}"
        return [Symptom.failure(_CHECK, detail, "Install the chart with `assistDrains: true`.")] if enabled else []
    if not valid_until:
        detail = f"The webhook {EVICTION_WEBHOOK} is registered but does not answer the API server, {_UNASSISTED}"
        return [Symptom.failure(_CHECK, detail, _way_to_an_answer(configuration, settings.assist_drains))]
    if valid_until - datetime.now(UTC) < _NEAR_ITS_END:
        detail = f"The webhook's certificate expires on {valid_until:%Y-%m-%d}. Evictions will then not be assisted."
        way_out = "The workers' logs, or cert-manager's Certificate if you use that, say why it was not renewed."
        return [Symptom.warning(_CHECK, detail, way_out)]
    detail = f"The webhook answers the API server, with a certificate that is valid until {valid_until:%Y-%m-%d}"
    return [Symptom(check=_CHECK, detail=detail)]


def _way_to_an_answer(configuration: Json, own: AssistSettings) -> str:
    client_config = configuration["webhooks"][0]["clientConfig"]
    if not own.enabled:
        return (
            f"Set `assist_drains.enabled`, or run `kubectl delete validatingwebhookconfiguration {EVICTION_WEBHOOK}`."
        )
    # A server logs no failed handshake, so nothing else points to this cause.
    client = " The API server must present a certificate from `client_ca_file`." if own.client_ca_file else ""
    if not (service := client_config.get("service")):
        return f"Check that `drover serve` runs, and read its log.{client}"
    if not (service.get("path") and client_config.get("caBundle")):
        return "It has no certificate or secret yet. The workers' logs, or cert-manager's Certificate, say why."
    return (
        "After an installation, wait two minutes. Otherwise read the servers' logs, and check that firewalls and "
        f"NetworkPolicies let the control plane reach the servers' port `webhook`.{client}"
    )
