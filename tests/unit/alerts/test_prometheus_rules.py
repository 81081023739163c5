"""Tests the shipped alerting rules by having Prometheus evaluate them."""

import yaml

from drover.model.health.results import Remedy
from tests.support.clients.alert_senders import DEPLOY
from tests.support.servers.prometheus import check_rules, needs_prometheus

RULES = DEPLOY / "prometheus-rules.yaml"
GPU = {"Hostname": "gpu-7", "gpu": "3", "UUID": "GPU-1"}


def series(metric, values, **labels):
    written = ",".join(f'{name}="{value}"' for name, value in (GPU | labels).items())
    return {"series": f"DCGM_FI_DEV_{metric}{{{written}}}", "values": values}


def firing(at, *alerts):
    """Return the alerts that fire at that time, each given by its labels other than the GPU's."""
    labels = (GPU | {"alertstate": "firing", "drover": "true"} | extra_labels for extra_labels in alerts)
    written = (",".join(f'{name}="{value}"' for name, value in label_set.items()) for label_set in labels)
    samples = [{"labels": f"ALERTS{{{label_text}}}", "value": 1} for label_text in written]
    return {"expr": 'ALERTS{alertstate="firing"}', "eval_time": at, "exp_samples": samples}


def scenario(inputs, *expected):
    return {"interval": "30s", "input_series": inputs, "promql_expr_test": list(expected)}


def test_every_remedy_is_one_that_drover_knows():
    [rules] = (group["rules"] for group in yaml.safe_load(RULES.read_text())["groups"])
    assert {rule["labels"].get("remedy") for rule in rules} - set(Remedy) == {None}


@needs_prometheus
def test_the_rules_fire_on_faults_and_a_stale_xid_blames_no_later_pod(tmp_path):
    xid = {"alertname": "GpuXid", "err_code": "79", "xid": "79", "pod": "victim"}
    reset = {"severity": "critical", "remedy": "reset-gpu"}
    lasting = (
        {"alertname": "GpuRowRemapFailed", "severity": "critical", "remedy": "replace"},
        {"alertname": "GpuDoubleBitError", **reset},
    )
    xids = [
        series("XID_ERRORS", "0x3 stale", err_code="0", pod="victim"),
        series("XID_ERRORS", "_x4 79x3 stale", err_code="79", pod="victim"),
        series("XID_ERRORS", "_x8 79x60", err_code="79", pod="innocent"),
    ]
    others = [
        series("ROW_REMAP_FAILURE", "0x3 1x60", pod="any"),
        series("ECC_DBE_VOL_TOTAL", "0x3 1x60"),
        series("UNCORRECTABLE_REMAPPED_ROWS", "2x3 3x60"),
        series("GPU_TEMP", "60x3 95x60"),
    ]
    tests = [
        scenario(xids, firing("1m"), firing("2m", xid), firing("10m", xid), firing("20m")),
        scenario(
            others,
            firing("1m"),
            firing("3m", *lasting, {"alertname": "GpuRowRemapped", **reset}),
            firing("20m", *lasting, {"alertname": "GpuHot", "severity": "warning"}),
        ),
    ]
    check_rules(RULES, tests, tmp_path)
