import asyncio
import json
import time
from base64 import b64decode
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from drover.kube.auth import credentials as module
from drover.kube.auth.credentials import KubeCredentials
from drover.kube.auth.exec_plugin import run_exec_plugin
from drover.kube.auth.kubeconfig import KubeContext
from drover.lab.waiting import until
from drover.model.common.errors import Code, DroverError


def context(user, **cluster):
    return KubeContext("east", {"server": "https://127.0.0.1:1", **cluster}, user)


def shell(script, **more):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], **more}}


async def authorization(credentials):
    return dict((await credentials.current()).headers).get("Authorization")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=float(int(time.time())))
    monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def plugin(tmp_path, clock):
    """Provide a plugin that prints the last issued token, valid for 100 s, and fails if there is none."""
    answer, runs = tmp_path / "answer", tmp_path / "runs"

    def issue(token):
        expiry = datetime.fromtimestamp(clock.now + 100, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        answer.write_text(json.dumps({"status": {"token": token, "expirationTimestamp": expiry}}))

    credentials = KubeCredentials(context(shell(f"echo >> {runs}; cat {answer}")))
    return SimpleNamespace(
        credentials=credentials, issue=issue, fail=answer.unlink, runs=lambda: len(runs.read_text().splitlines())
    )


async def test_a_token_is_renewed_before_it_expires(plugin, clock):
    plugin.issue("first")
    assert await authorization(plugin.credentials) == "Bearer first"
    clock.now += 90
    plugin.issue("second")

    async def renewed():
        return await authorization(plugin.credentials) == "Bearer second"

    await until(renewed, "the renewal")
    assert plugin.runs() == 2


async def test_a_failed_renewal_matters_only_once_the_token_has_expired(plugin, clock):
    plugin.issue("first")
    await plugin.credentials.current()
    plugin.fail()
    clock.now += 90
    assert await authorization(plugin.credentials) == "Bearer first"
    clock.now += 20
    with pytest.raises(DroverError, match="exited with 1"):
        await plugin.credentials.current()
    clock.now += 5
    plugin.issue("second")
    assert await authorization(plugin.credentials) == "Bearer second"


async def test_many_requests_share_one_run_of_the_plugin_even_if_it_fails(plugin, clock):
    for _ in range(2):
        await asyncio.gather(*(plugin.credentials.current() for _ in range(10)), return_exceptions=True)
    assert plugin.runs() == 1


async def test_a_token_file_is_read_again_after_a_refusal(tmp_path):
    token = tmp_path / "token"
    token.write_text("first\n")
    credentials = KubeCredentials(context({"tokenFile": str(token)}))
    access = await credentials.current()
    token.write_text("second\n")
    credentials.invalidate(access)
    assert await authorization(credentials) == "Bearer second"


async def test_a_password_and_impersonation_become_headers():
    user = {"username": "me", "password": "dummy", "as": "ops", "as-groups": ["a", "b"]}
    assert (await KubeCredentials(context(user)).current()).headers == [
        ("Authorization", "Basic bWU6ZHVtbXk="),
        ("Impersonate-User", "ops"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
    ]


@pytest.mark.parametrize(
    ("user", "said"),
    [
        (shell("echo please log in >&2; exit 3"), "exited with 3: please log in."),
        (shell("echo the-secret"), "printed no ExecCredential"),
        (shell("""echo '{"status": {"clientKeyData": "the-secret"}}'"""), "printed no ExecCredential"),
        ({"exec": {"command": "no-such-plugin", "installHint": "Install it."}}, "directory. Install it."),
        ({"tokenFile": "/no/such/token"}, "`tokenFile` is /no/such/token: No such file"),
        ({"client-key-data": "the-secret"}, "`client-key-data` is not PEM in base64"),
    ],
)
async def test_a_failure_gives_its_cause_and_no_secret(user, said):
    with pytest.raises(DroverError) as caught:
        await KubeCredentials(context(user)).current()
    assert caught.value.code is Code.CREDENTIALS_FAILED
    assert said in caught.value.cause
    assert "the-secret" not in str(caught.value)


async def test_a_plugin_is_given_its_variables_and_the_cluster(tmp_path):
    (tmp_path / "ca.crt").write_text("authority")
    script = f"""echo "$KUBERNETES_EXEC_INFO" > {tmp_path}/info; printf '{{"status": {{"token": "%s"}}}}' $PROFILE"""
    user = shell(script, env=[{"name": "PROFILE", "value": "dummy"}], provideClusterInfo=True)
    assert await run_exec_plugin(context(user, **{"certificate-authority": str(tmp_path / "ca.crt")})) == {
        "token": "dummy"
    }
    cluster = json.loads((tmp_path / "info").read_text())["spec"]["cluster"]
    assert cluster["server"] == "https://127.0.0.1:1"
    assert b64decode(cluster["certificate-authority-data"]) == b"authority"
