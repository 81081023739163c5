"""Registers the chart's webhook on evictions for a `drover serve` that runs on loopback."""

from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex

from drover.kube.client import Json, KubeClient
from drover.kube.eviction_webhook.certificates import self_signed
from drover.kube.eviction_webhook.configuration import PATH_PREFIX, probe, webhook_configuration
from drover.lab.kube.cluster import LabCluster
from drover.lab.runtime.control_plane import SERVER_USER, WORKER_USER
from drover.lab.waiting import until
from drover.model.settings.assist import AssistSettings
from drover.servers.ports import LOOPBACK
from drover.settings import DEFAULT_NAMESPACE


@dataclass(frozen=True)
class LabWebhook:
    settings: AssistSettings
    url: str  # with the secret
    certificate: str

    def configuration(self) -> Json:
        client_config = {"url": self.url, "caBundle": b64encode(self.certificate.encode()).decode()}
        return webhook_configuration(DEFAULT_NAMESPACE, (WORKER_USER, SERVER_USER), client_config)

    async def register(self, kube: KubeClient, only_namespace: str = "") -> None:
        """Register the webhook, and wait until the API server gets its answers."""
        configuration = self.configuration()
        if only_namespace:
            selector = configuration["webhooks"][0]["namespaceSelector"]
            selector["matchLabels"] = {"kubernetes.io/metadata.name": only_namespace}
        await LabCluster(kube).create(configuration)
        await until(lambda: probe(kube, configuration), "the API server to call the webhook on evictions")


def prepare_webhook(folder: Path, port: int) -> LabWebhook:
    """Write a new certificate and secret to the folder."""
    (certificate, key), secret = self_signed([LOOPBACK], datetime.now(UTC)), token_hex(24)
    own = {"cert_file": certificate, "key_file": key, "secret_file": secret}
    paths = {setting: folder / f"webhook-{port}-{setting.removesuffix('_file')}" for setting in own}
    for setting, path in paths.items():
        path.touch(0o600)
        path.write_text(own[setting])
    settings = AssistSettings.model_validate({"enabled": True, "port": port, **paths})
    return LabWebhook(settings, f"https://{LOOPBACK}:{port}{PATH_PREFIX}{secret}", certificate)
