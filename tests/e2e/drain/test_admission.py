"""Tests that a drain detects admission refusals before it stops a pod where possible, and otherwise survives them."""

import socket

import pytest

from drover.kube.client import ApiError
from drover.lab.manifests import volumes, workloads
from tests.support.operations import (
    SOURCE,
    assert_untouched,
    blockers,
    drain,
    hold_new_pods,
    model_server,
    quota,
    start_drain,
)

API = "admissionregistration.k8s.io/v1"


def on_pods(*operations):
    return [{"apiGroups": [""], "apiVersions": ["v1"], "operations": list(operations), "resources": ["pods"]}]


def in_namespace(fleet):
    return {"matchLabels": {"kubernetes.io/metadata.name": fleet.namespace}}


async def until_refused(fleet, words, **options):
    async def answer():
        try:
            await fleet.kube.create(
                f"/api/v1/namespaces/{fleet.namespace}/pods", workloads.pod("probe", **options), dryRun="All"
            )
        except ApiError as error:
            return error.message
        return ""

    await fleet.until(answer, lambda message: words in message)


async def enforce(fleet, expression):
    """Install a policy and return its binding. It also refuses a pod named `probe`, to show that it is in force."""
    rule = {"expression": f"object.metadata.name != 'probe' && ({expression})", "message": "against house rules"}
    scope = {"resourceRules": on_pods("CREATE", "UPDATE"), "namespaceSelector": in_namespace(fleet)}
    named = {"apiVersion": API, "metadata": {"name": "house-rules"}}
    _, binding = await fleet.create(
        named | {"kind": "ValidatingAdmissionPolicy", "spec": {"matchConstraints": scope, "validations": [rule]}},
        named
        | {
            "kind": "ValidatingAdmissionPolicyBinding",
            "spec": {"policyName": "house-rules", "validationActions": ["Deny"]},
        },
    )
    await until_refused(fleet, "against house rules")
    return binding


@pytest.mark.parametrize("tightened", ["pod security", "quota"])
async def test_no_pod_stops_whose_replacement_would_be_refused(fleet, tightened):
    claims = {"volumeClaimTemplates": [volumes.claim("data")]}
    await fleet.apply(workloads.stateful_set("db", spec=claims, claims=["data"]), workloads.job("train"), on=SOURCE)
    if tightened == "quota":
        await fleet.apply(quota(gpus=1))
    else:
        await fleet.add_namespace(fleet.namespace, {"pod-security.kubernetes.io/enforce": "restricted"})
    words = {"quota": "exceeded quota", "pod security": "violates PodSecurity"}[tightened]
    await until_refused(fleet, words)

    found = (await (await start_drain(fleet)).failure("DrainBlocked"))["blockers"]

    assert [words in blocker["cause"] for blocker in found] == [True, True]


async def test_a_webhook_that_is_down_blocks_at_once(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        webhook = {"name": "down.lab.gpu-drover.io", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
        webhook |= {
            "clientConfig": {"url": f"https://127.0.0.1:{closed.getsockname()[1]}/"},
            "rules": on_pods("CREATE"),
        }
        kind = {"apiVersion": API, "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "down"}}
        await fleet.create(kind | {"webhooks": [webhook | {"namespaceSelector": in_namespace(fleet)}]})
        await until_refused(fleet, "failed calling webhook")

        assert "down.lab.gpu-drover.io" in (await blockers(fleet))["ReplacementRefused"]


async def test_a_replacement_that_may_not_tolerate_the_fence_still_gets_the_capacity(fleet):
    await fleet.keep_nodes(SOURCE, "gpu-1")
    await fleet.apply(workloads.stateful_set("db", gpus=8), on=SOURCE)
    await enforce(
        fleet, "!has(object.spec.tolerations) || object.spec.tolerations.all(t, !t.key.startsWith('gpu-drover'))"
    )

    await drain(fleet)

    assert (await fleet.pod("db")).node == "gpu-1"


async def test_an_undo_that_is_refused_one_write_does_the_rest_and_is_finished_later(fleet):
    await fleet.apply(*model_server(), on=SOURCE)
    old = await fleet.pod("llm")
    await hold_new_pods(fleet)
    draining = await start_drain(fleet)
    await draining.until_waiting("is starting on")
    binding = await enforce(fleet, f"object.metadata.name != '{old.name}'")

    await draining.cancel()

    assert ((await fleet.node(SOURCE)).cordoned, (await fleet.get(old)).detached) == (False, True)
    await fleet.delete(binding)
    await fleet.until_clean()
    await assert_untouched(fleet, old)
