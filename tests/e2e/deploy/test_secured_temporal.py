"""Tests TLS, mutual TLS and API keys, with the real Temporal behind a proxy that enforces them."""

import os
import shutil
from codecs import BOM_UTF8

from drover.lab.clouds.fake_api import SECRET
from drover.model.common.errors import DroverError
from drover.servers.process import clean_environment
from drover.temporal.connection import connect, read_namespace_id
from tests.support.clients.probes import ANY_PORT, probe, worker_port
from tests.support.operations import model_server
from tests.support.processes.server import serving
from tests.support.servers.temporal_auth_proxy import CertificateAuthority, temporal_auth_proxy

KEY = f"{SECRET}-of-temporal"
API_KEY, AUTHORITY = "TEMPORAL_API_KEY", "TEMPORAL_TLS_SERVER_CA_CERT_PATH"


def showing(certificate, key):
    return {"TEMPORAL_TLS_CLIENT_CERT_PATH": str(certificate), "TEMPORAL_TLS_CLIENT_KEY_PATH": str(key)}


async def test_everything_works_with_an_api_key_in_a_namespace_without_admin_rights(fleet, tmp_path):
    await fleet.apply(*model_server(), on="gpu-0")
    async with temporal_auth_proxy(fleet.lab.temporal_address, tmp_path, api_key=KEY) as gate:
        env = gate.variables | {API_KEY: f"{KEY}\n"}
        worker = await fleet.start_worker(env=env, worker=ANY_PORT)
        async with serving(fleet.lab, fleet.task_queue, **env) as server:
            drained = await fleet.drover("drain", "gpu-0", env=env, status=0)
            assert await probe(server.port, "/readyz") == await probe(worker_port(worker), "/readyz") == "ok"

            async def listed():
                return (await fleet.drover("ops", "--all", env=env, status=0)).output

            await fleet.until(listed, lambda output: "drain-gpu-0" in output)
            await fleet.drover("doctor", env=env, status=0)

            gate.api_key = "another"
            assert await probe(server.port, "/readyz") == "CredentialsFailed"
        assert gate.not_allowed == []
        await worker.kill()
    assert KEY not in drained.output + worker.log.read_text() + server.process.log.read_text()
    history = await fleet.temporal.get_workflow_handle(f"{fleet.task_queue}-drain-gpu-0").fetch_history()
    assert not any(event.HasField("upsert_workflow_search_attributes_event_attributes") for event in history.events)
    assert not history.events[0].workflow_execution_started_event_attributes.search_attributes.indexed_fields


async def test_a_renewed_certificate_is_taken_up_by_the_server_and_restarts_a_worker_only_when_it_must(fleet, tmp_path):
    async with temporal_auth_proxy(fleet.lab.temporal_address, tmp_path, mutual=True) as gate:
        mounted = gate.authority.issue("old")
        env = gate.variables | showing(*mounted)
        worker = await fleet.start_worker(env=env, worker=ANY_PORT)
        async with serving(fleet.lab, fleet.task_queue, **env) as server:
            await fleet.drover("pause", "gpu-0", env=env, status=0)
            assert await probe(server.port, "/readyz") == "ok"

            for new, old in zip(gate.authority.issue("new"), mounted, strict=True):
                shutil.copy(new, old)
            assert await probe(worker_port(worker), "/healthz") == "ok"

            gate.revoked.add("old")
            assert await probe(worker_port(worker), "/healthz") == "CredentialsFailed"
            await fleet.until(lambda: probe(server.port, "/readyz"), lambda answer: answer == "ok")
        await worker.kill()


async def test_each_fault_of_a_secured_connection_is_named(bench, tmp_path, monkeypatch):
    async def answer(variables):
        monkeypatch.setattr(
            os, "environ", clean_environment() | {name: str(value) for name, value in variables.items()}
        )
        try:
            await read_namespace_id(await connect())
        except DroverError as error:
            return f"{error.code}: {error.cause} {error.way_out}"
        finally:
            monkeypatch.undo()
        return "connected"

    plain, stranger = bench.lab.temporal_address, CertificateAuthority(tmp_path, "stranger")
    async with temporal_auth_proxy(plain, tmp_path, api_key=KEY, mutual=True) as gate:
        (certificate, key), others = gate.authority.issue("ours"), stranger.issue("theirs")
        (saved := tmp_path / "saved.crt").write_bytes(BOM_UTF8 + certificate.read_bytes().replace(b"\n", b"\r\n"))
        good = gate.variables | showing(certificate, key) | {API_KEY: KEY}
        for variables, words in [
            (good, "connected"),
            (good | showing(saved, key), "connected"),
            ({"TEMPORAL_ADDRESS": plain, API_KEY: "", AUTHORITY: "", "TEMPORAL_NAMESPACE": " "}, "connected"),
            (good | {API_KEY: "wrong"}, "refused our credentials. Check TEMPORAL_API_KEY"),
            (good | {AUTHORITY: stranger.file}, "a certificate that is not trusted"),
            (good | {AUTHORITY: tmp_path / "absent"}, "No such file"),
            (good | {"TEMPORAL_TLS_SERVER_NAME": "other.test"}, "a certificate for another name"),
            (good | showing(*others), "Check TEMPORAL_TLS_CLIENT_CERT_PATH"),
            (good | showing("", ""), "Check TEMPORAL_TLS_CLIENT_CERT_PATH"),
            (good | showing(certificate, others[1]), "not a pair of PEM files"),
            (good | showing(certificate, certificate), "not a pair of PEM files"),
            (good | showing(certificate, ""), "not a pair of PEM files"),
            (good | {"TEMPORAL_ADDRESS": plain}, "does not speak TLS"),
            ({"TEMPORAL_ADDRESS": gate.address}, "It may require TLS"),
        ]:
            said = await answer(variables)
            assert words in said, variables
            assert "tonic" not in said
            assert KEY not in said
