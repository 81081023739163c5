"""Runs the real Prometheus, and parses metrics as it does."""

import json
import shutil
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from drover.servers.ports import LOOPBACK, reserved_port, responds_ok
from drover.servers.process import running_process
from tests.support.clients.alert_senders import DEPLOY

OWN_RULES = DEPLOY / "drover-rules.yaml"
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Debian's package prometheus")


def promtool(*words, stdin=""):
    done = subprocess.run(["promtool", *words], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def check_rules(rules, tests, folder, every="15s"):
    file = folder / "test.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(rules)], "evaluation_interval": every, "tests": tests}))
    promtool("test", "rules", file)


def dashboard_queries():
    """Return each panel's title and query, as Grafana would send it with every cluster and group selected."""
    text = (DEPLOY / "grafana-dashboard.json").read_text()
    for variable, value in {"$cluster": ".*", "$group": ".*", "$__rate_interval": "5m", "$__interval": "5m"}.items():
        text = text.replace(variable, value)
    return [
        (panel["title"], target["expr"]) for panel in json.loads(text)["panels"] for target in panel.get("targets", [])
    ]


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    @classmethod
    async def of(cls, port):
        async with aiohttp.request("GET", f"http://{LOOPBACK}:{port}/metrics", raise_for_status=True) as response:
            return cls(await response.text())

    def values(self, name, **labels):
        return [
            sample.value
            for sample in self.samples
            if sample.name == f"drover_{name}" and labels.items() <= sample.labels.items()
        ]

    def sum(self, name, **labels):
        found = self.values(name, **labels)
        assert found, f"There is no series {name} with {labels}"
        return sum(found)


class Prometheus:
    def __init__(self, url):
        self.url = url

    async def get(self, path, **params):
        async with aiohttp.request("GET", f"{self.url}/api/v1/{path}", params=params) as response:
            found = await response.json()
        assert found["status"] == "success", (params, found)
        return found["data"]

    async def ask(self, query):
        """Return each series' value, keyed by its label values joined with spaces."""
        series = (await self.get("query", query=query))["result"]
        return {" ".join(row["metric"].values()): float(row["value"][1]) for row in series}


@asynccontextmanager
async def prometheus(folder, *jobs):
    often = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": often, "rule_files": [str(OWN_RULES)], "scrape_configs": jobs}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    with reserved_port() as port:
        command = [shutil.which("prometheus"), f"--config.file={folder / 'prometheus.yaml'}"]
        command += [f"--storage.tsdb.path={folder / 'db'}", f"--web.listen-address={LOOPBACK}:{port}"]
        async with running_process("Prometheus", command, folder / "prometheus.log") as process:
            await process.wait_until_ready(lambda: responds_ok(f"http://{LOOPBACK}:{port}/-/ready"))
            yield Prometheus(f"http://{LOOPBACK}:{port}")


def job(name, *ports, **more):
    return {"job_name": name, "static_configs": [{"targets": [f"{LOOPBACK}:{port}" for port in ports]}], **more}
