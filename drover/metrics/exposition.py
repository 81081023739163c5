"""The worker's and the server's registries, and helpers that build and render gauges."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Info, Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4  # which every scraper reads
# An empty label would be dropped by Prometheus. Brackets cannot clash with a Kubernetes name.
NO_GROUP = "(none)"
OTHER = "(other)"

disable_created_metrics()  # type: ignore[no-untyped-call]


def _registry(process: str) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    about = {"process": process, "version": version("gpu-drover")}
    Info("drover_build", "The kind of process, and its version.", registry=registry).info(about)
    return registry


WORKER_REGISTRY = _registry("worker")
SERVER_REGISTRY = _registry("server")


def gauge(name: str, help: str, labels: str, values: Mapping[str, float] | Mapping[tuple[str, ...], float]) -> Metric:
    """Build a gauge. `labels` is space-separated, and with a single label the keys of `values` are plain strings."""
    family = GaugeMetricFamily(f"drover_{name}", help, labels=labels.split())
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family


def unlabelled_gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"drover_{name}", help, float(value))


@dataclass
class _Families:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def render_metrics(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Families(families))
