from types import SimpleNamespace

import pytest
from temporalio.service import RPCError, RPCStatusCode

from drover.model.common.errors import Code, DroverError
from drover.settings import Settings
from drover.temporal.connection import connection_config, temporal_error, ui_link
from workers.embedded import embedded_temporal

pytestmark = pytest.mark.usefixtures("environment")


def link(address, workflow_id="drain-gpu-3", run_id=None, **settings):
    config = SimpleNamespace(target_host=address)
    client = SimpleNamespace(namespace="default", service_client=SimpleNamespace(config=config))
    return ui_link(Settings(**settings), client, workflow_id, run_id)


@pytest.mark.parametrize("variables", [{}, {"TEMPORAL_ADDRESS": ""}])
def test_by_default_the_commands_and_the_embedded_server_use_the_standard_temporal_port(environment, variables):
    environment(**variables)
    assert connection_config()["target_host"] == "127.0.0.1:7233"


def test_temporals_own_variables_are_followed(environment):
    environment(TEMPORAL_ADDRESS="temporal.example:7233", TEMPORAL_NAMESPACE="gpus")
    config = connection_config()
    assert (config["target_host"], config["namespace"]) == ("temporal.example:7233", "gpus")


def test_a_damaged_profile_is_bad_settings(environment, tmp_path):
    (tmp_path / "temporal.toml").write_text("[profile")
    environment(TEMPORAL_CONFIG_FILE=tmp_path / "temporal.toml")
    with pytest.raises(DroverError, match="connection settings cannot be read"):
        connection_config()


@pytest.mark.parametrize("status", [RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED])
def test_a_refused_key_is_not_called_a_network_fault(status):
    assert temporal_error("temporal.example:7233", RPCError("No.", status, b"")).code is Code.CREDENTIALS_FAILED


@pytest.mark.parametrize(
    "inner",
    ['Canceled, "connection was not ready"', 'Canceled, "connection closed"', "Io, Custom { kind: BrokenPipe }"],
)
def test_however_a_connection_closes_after_its_handshake_the_certificate_is_suspected(inner):
    source = f"Some(tonic::transport::Error(Transport, hyper::Error({inner})))"
    error = RuntimeError(f"Failed client connect: `get_system_info` call error after connection: {source}")
    assert "TEMPORAL_TLS_CLIENT_CERT_PATH" in temporal_error("temporal.example:7233", error).way_out


@pytest.mark.parametrize(
    ("address", "settings", "base"),
    [
        ("127.0.0.1:7233", {}, "http://127.0.0.1:8233"),
        ("localhost:7300", {}, "http://localhost:8300"),
        ("gpus.a1b2c.tmprl.cloud:7233", {}, "https://cloud.temporal.io"),
        ("127.0.0.1:7233", {"ui_url": "https://ui.example/temporal/"}, "https://ui.example/temporal"),
    ],
)
def test_a_link_leads_to_the_ui_that_goes_with_the_server(address, settings, base):
    assert link(address, **settings) == f"{base}/namespaces/default/workflows/drain-gpu-3"


def test_no_link_is_better_than_a_guess():
    assert link("temporal.example:7233") is None


def test_an_id_that_a_person_typed_is_quoted_in_its_link():
    assert link("localhost:7233", "my drain/#1", "run").endswith("/workflows/my%20drain%2F%231/run/history")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"target_host": "temporal.example:7233"}, "temporal.example:7233"),
        ({"target_host": "127.0.0.1:1", "namespace": "gpus"}, "namespace gpus"),
        ({"target_host": "127.0.0.1:1", "api_key": "dummy"}, "TLS or an API key"),
    ],
)
async def test_no_embedded_server_is_started_where_the_commands_would_miss_it(config, said):
    with pytest.raises(DroverError, match=said):
        async with embedded_temporal(config, "cluster"):
            pass
