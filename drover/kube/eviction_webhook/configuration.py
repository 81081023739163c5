"""The webhook's registration, and a probe of it. `eviction-webhook.yaml` is a link to the chart's own file."""

import json
from collections.abc import Iterable
from datetime import datetime
from importlib.resources import files

import yaml

from drover.kube.client import ApiError, Json, KubeClient
from drover.kube.kinds import NAMESPACES, PODS
from drover.model.common.marks import EVICTION_WEBHOOK

CONFIGURATION_PATH = f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{EVICTION_WEBHOOK}"
PATH_PREFIX = "/evictions/"  # The secret follows it.
PROBE_POD = "DroverProbe"  # No pod's name has capitals.
_PROBE_ANSWER = "Drover answers this webhook, with a certificate that is valid until "


def webhook_configuration(own_namespace: str, own_users: Iterable[str], client_config: Json) -> Json:
    text = (files(__package__) / "eviction-webhook.yaml").read_text()
    text = text.replace("OWN_NAMESPACE", own_namespace).replace("OWN_USERS", json.dumps(list(own_users)))
    configuration: Json = yaml.safe_load(text)
    configuration["webhooks"][0]["clientConfig"] = client_config
    return configuration


def probe_answer(valid_until: datetime) -> str:
    return f"{_PROBE_ANSWER}{valid_until.isoformat()}"


async def probe(client: KubeClient, configuration: Json) -> datetime | None:
    """Return when the certificate of the server that answers expires, or None if the API server gets no answer.

    The probe is a dry run of an eviction, so it needs the same route, certificate and secret as a real one.
    """
    selector = _as_text(configuration["webhooks"][0].get("namespaceSelector", {}))
    namespaces = await client.get(
        NAMESPACES.path(), labelSelector=selector, fieldSelector="status.phase=Active", limit="1"
    )
    if not namespaces["items"]:
        return None
    path = PODS.path(namespaces["items"][0]["metadata"]["name"], PROBE_POD)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": PROBE_POD}}
    try:
        await client.create(f"{path}/eviction", eviction, dryRun="All")
    except ApiError as error:
        if valid_until := error.message.partition(_PROBE_ANSWER)[2]:
            return datetime.fromisoformat(valid_until)
        if error.status != 404:
            raise
    return None


def _as_text(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", []):
        key, operator = term["key"], term["operator"]
        alone = {"Exists": key, "DoesNotExist": f"!{key}"}
        terms.append(alone.get(operator) or f"{key} {operator.lower()} ({','.join(term['values'])})")
    return ",".join(terms)
