"""Tests that Drover authenticates to a cluster in the same ways as kubectl."""

import asyncio
import json
import os
import shutil
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from drover.kube.auth.kubeconfig import choose_context
from drover.kube.client import KubeClient
from drover.lab.runtime.control_plane import write_kubeconfig
from drover.servers.ports import LOOPBACK
from tests.support.processes.commands import run
from tests.support.servers.relay import relaying

RBAC = "rbac.authorization.k8s.io"


def lab_cluster(fleet):
    return choose_context(str(fleet.lab.folder.kubeconfig)).cluster


def plugin(script):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}}


async def revocable_token(fleet, name):
    """Return an administrator's token, and the Secret whose deletion revokes it."""
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": fleet.namespace},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": fleet.namespace}],
    }
    _, secret = await fleet.create(binding, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": name}}}
    answer = await fleet.kube.create(f"/api/v1/namespaces/{fleet.namespace}/serviceaccounts/default/token", request)
    return answer["status"]["token"], secret


async def test_a_context_is_chosen_by_flag_or_variable_and_each_fault_is_named(fleet, tmp_path):
    cluster = lab_cluster(fleet)
    pairs = {
        "expired": (cluster, plugin("echo your session has expired >&2; exit 1")),
        "stranger": (cluster, {"token": "dummy"}),
        "untrusted": ({"server": cluster["server"]}, {"token": "dummy"}),
    }
    document = {
        "current-context": "expired",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in pairs],
        "clusters": [{"name": name, "cluster": pair[0]} for name, pair in pairs.items()],
        "users": [{"name": name, "user": pair[1]} for name, pair in pairs.items()],
    }
    (tmp_path / "mine").write_text(yaml.safe_dump(document))
    env = {"KUBECONFIG": os.pathsep.join([str(tmp_path / "mine"), str(fleet.lab.folder.kubeconfig)])}

    async def says(expected, status, *words, **more):
        assert expected in (await fleet.drover("nodes", *words, env=env | more, status=status)).output

    await asyncio.gather(
        says("exited with 1: your session has expired.", 1),
        says("gpu-3", 0, "--context", "lab", DROVER_CONTEXT="stranger"),
        says("refused our credentials", 1, DROVER_CONTEXT="stranger"),
        says("its certificate is not trusted", 1, "--context", "untrusted"),
        says("Did you mean lab?", 2, "--context", "lob"),
    )


async def test_a_worker_renews_a_plugins_token_as_it_runs_out_or_is_revoked_and_shows_it_nowhere(fleet, tmp_path):
    (first, _), (second, secret), (third, _) = [await revocable_token(fleet, name) for name in ("a", "b", "c")]
    offered, served = tmp_path / "offered", tmp_path / "served"

    def offer(token, seconds):
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        (tmp_path / "new").write_text(json.dumps({"status": {"token": token, "expirationTimestamp": expiry}}))
        (tmp_path / "new").replace(offered)

    offer(first, seconds=5)
    kubeconfig = write_kubeconfig(tmp_path / "config", lab_cluster(fleet), plugin(f"tee -a {served} < {offered}"))
    worker = await fleet.start_worker(env={"KUBECONFIG": str(kubeconfig)}, cleanup_interval="500ms")
    offer(second, seconds=600)
    await fleet.until(lambda: second in served.read_text())
    offer(third, seconds=600)
    await fleet.delete(secret)
    await fleet.until(lambda: third in served.read_text())

    paused = await fleet.drover("pause", "gpu-0", "--json", status=0)
    handle = fleet.temporal.get_workflow_handle(paused.json["operations"][0]["workflow_id"])
    history = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
    log = worker.log.read_bytes()
    assert b"CredentialsFailed" not in log
    assert not any(token.encode() in log + history for token in (first, second, third))


async def test_in_a_pod_the_mounted_service_account_reaches_the_cluster(fleet, tmp_path, monkeypatch):
    token, _ = await revocable_token(fleet, "mounted")
    (tmp_path / "token").write_text(token)
    shutil.copy(fleet.lab.folder.certificate, tmp_path / "ca.crt")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", LOOPBACK)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", fleet.kube.server.rpartition(":")[2])
    async with KubeClient(choose_context(service_account=tmp_path)) as client:
        review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    assert review["status"]["userInfo"]["username"] == f"system:serviceaccount:{fleet.namespace}:default"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the client's certificate")
async def test_a_client_certificate_is_shown_from_a_file_the_kubeconfig_or_a_plugin(fleet, tmp_path):
    certificate, key, folder = tmp_path / "me.crt", tmp_path / "me.key", fleet.lab.folder
    new = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=me", "-out", certificate, "-keyout", key)
    await run("openssl", *new, env=fleet.environment(), status=0)
    status = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    (tmp_path / "printed").write_text(json.dumps({"status": status}))
    users = {
        "file": {"client-certificate": "me.crt", "client-key": "me.key"},
        "data": {
            "client-certificate-data": b64encode(certificate.read_bytes()).decode(),
            "client-key-data": b64encode(key.read_bytes()).decode(),
        },
        "plugin": plugin(f"cat {tmp_path / 'printed'}"),
        "none": {},
    }
    # The lab's API server accepts only tokens, so the test connects through a proxy that requires the certificate.
    door = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    door.load_cert_chain(folder.certificate, folder.key)
    door.load_verify_locations(certificate)
    door.verify_mode = ssl.CERT_REQUIRED
    async with relaying((await fleet.proxy()).url, door) as relay:
        cluster = lab_cluster(fleet) | {"server": f"https://{relay.address}"}
        paths = [str(write_kubeconfig(tmp_path / name, cluster, user)) for name, user in users.items()]
        outcomes = await asyncio.gather(*(fleet.drover("nodes", env={"KUBECONFIG": path}) for path in paths))
    assert [outcome.status for outcome in outcomes] == [0, 0, 0, 1], outcomes
