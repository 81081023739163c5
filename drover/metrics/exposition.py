"""The registries of the two kinds of process, and the answer to a scrape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Info, Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4  # which every scraper reads
# No name in Kubernetes has brackets. Prometheus would drop a label that is empty.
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


def gauge(name: str, words: str, labels: str, values: Mapping[str, float] | Mapping[tuple[str, ...], float]) -> Metric:
    """`labels` are separated by spaces. With one, the keys of `values` are strings."""
    family = GaugeMetricFamily(f"drover_{name}", words, labels=labels.split())
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family


def unlabelled_gauge(name: str, words: str, value: float) -> Metric:
    return GaugeMetricFamily(f"drover_{name}", words, float(value))


@dataclass
class _Families:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def render_metrics(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Families(families))
