"""Tests Lambda's API key and errors, and which requests its emulator refuses."""

import logging

import aiohttp
import pytest
from aiohttp import web
from pydantic import ValidationError

from drover.lab.clouds.fake_api import SECRET
from drover.lab.clouds.faults import ApiFaultKind
from drover.lab.clouds.lambda_cloud.protocol import LambdaApiError
from drover.model.clouds.pools import CloudErrorKind
from drover.model.common.enums import Cloud
from tests.support.provider_harness import token

VARIABLE = "DROVER_TEST_LAMBDA_KEY"
LAUNCH = {"region_name": "us-east-1", "instance_type_name": "gpu_1x_a10", "ssh_key_names": ["lab"]}


@pytest.fixture
async def rig(rig_for):
    return await rig_for(Cloud.LAMBDA)


def answer_next_write(rig, response):
    rig.api.denied_response = lambda _: response
    rig.emulator.inject_fault(ApiFaultKind.DENY)


async def refused_launch(rig, response):
    answer_next_write(rig, response)
    return await rig.failure(rig.grow(await rig.wanted(), await rig.pool("h100"), 1, token()))


@pytest.mark.parametrize(
    ("status", "code", "outcome", "may_have_succeeded"),
    [
        (400, "instance-operations/launch/insufficient-capacity", CloudErrorKind.OUT_OF_STOCK, False),
        (400, "instance-operations/launch/file-system-in-wrong-region", CloudErrorKind.INVALID, False),
        (400, "global/quota-exceeded", CloudErrorKind.QUOTA, False),
        (400, "global/invalid-parameters", CloudErrorKind.INVALID, False),
        (400, "global/object-does-not-exist", CloudErrorKind.INVALID, False),
        (400, "provider/internal-unavailable", CloudErrorKind.RETRY, True),
        (401, "global/invalid-api-key", CloudErrorKind.NOT_ALLOWED, False),
        (403, "global/account-inactive", CloudErrorKind.NOT_ALLOWED, False),
        (403, "global/invalid-address", CloudErrorKind.NOT_ALLOWED, False),
        (403, "global/new-reason", CloudErrorKind.NOT_ALLOWED, False),
        (409, "global/conflict", CloudErrorKind.RETRY, False),
        (429, "global/rate-limited", CloudErrorKind.RETRY, False),
        (500, "global/internal-error", CloudErrorKind.RETRY, True),
    ],
)
async def test_each_refusal_has_its_outcome_and_is_quoted(rig, status, code, outcome, may_have_succeeded):
    error = await refused_launch(rig, LambdaApiError(status, code, "No", "Ask later.").response())
    assert (error.outcome, error.may_have_succeeded, len(rig.writes())) == (outcome, may_have_succeeded, 1)
    assert f"{code}: No. Ask later." in error.cause
    assert error.way_out


@pytest.mark.parametrize(
    ("status", "outcome", "may_have_succeeded"),
    [
        (200, CloudErrorKind.RETRY, True),
        (307, CloudErrorKind.INVALID, False),
        (403, CloudErrorKind.NOT_ALLOWED, False),
        (404, CloudErrorKind.INVALID, False),
        (502, CloudErrorKind.RETRY, True),
    ],
)
async def test_a_proxys_page_is_not_quoted_followed_or_taken_for_a_release(rig, status, outcome, may_have_succeeded):
    rig.model.seed(rig.api.add_external_pool("theirs"), 1)
    pool = await rig.pool("theirs")
    answer_next_write(rig, web.Response(status=status, text=f"<p>{SECRET}</p>", headers={"Location": "/elsewhere"}))
    error = await rig.failure(rig.release(pool, pool.machines[0], token()))
    assert (error.outcome, error.may_have_succeeded, len(rig.writes())) == (outcome, may_have_succeeded, 1)
    assert SECRET not in str(error)


async def test_a_refusal_that_repeats_the_key_and_the_script_is_censored(rig, caplog):
    caplog.set_level(logging.DEBUG)
    echo = rig.account.api_key_file.read_text() + " " + rig.account.startup_script.read_text()
    error = await refused_launch(rig, LambdaApiError(400, "global/invalid-parameters", echo).response())
    assert "--token [hidden]" in error.cause
    assert SECRET not in str(error) + caplog.text


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (f"{SECRET}-revoked", "global/invalid-api-key"),
        (" ", "no Lambda API key"),
        (f"{SECRET}\nsecond-line", "something other than"),
        (f"“{SECRET}”", "something other than"),
        (None, "Cannot read"),
    ],
)
async def test_a_bad_or_missing_key_is_not_allowed_and_not_shown(rig, tmp_path, key, words):
    if key is not None:
        (tmp_path / "key").write_text(key)
    rig.use_account(api_key_file=str(tmp_path / "key"))
    error = await rig.failure(rig.identity())
    assert (error.outcome, bool(error.way_out)) == (CloudErrorKind.NOT_ALLOWED, True)
    assert words in error.cause
    assert SECRET not in str(error)


async def test_the_key_in_a_variable_is_read_at_each_use_and_no_netrc_overrides_it(rig, monkeypatch, tmp_path):
    key = rig.account.api_key_file.read_text()
    (tmp_path / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    rig.use_account(api_key_file=None, api_key_env=VARIABLE, endpoint=f"{rig.api.url}/api/v1/")
    assert VARIABLE in (await rig.failure(rig.identity())).cause
    monkeypatch.setenv(VARIABLE, f"{key}\r\n")
    assert await rig.identity() == f"the API key in ${VARIABLE}"


async def test_a_key_in_place_of_its_variables_name_is_refused(rig):
    with pytest.raises(ValidationError) as raised:
        rig.use_account(api_key_env=f"{SECRET}.key")
    assert [error["msg"] for error in raised.value.errors()] == [
        "Value error, must be the name of an environment variable, and not its value"
    ]


async def post(rig, operation, body):
    rig.api.request_interval = rig.api.launch_interval = 0
    url = f"{rig.api.url}/api/v1/instance-operations/{operation}"
    headers = {"Authorization": f"Bearer {rig.account.api_key_file.read_text()}"}
    async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
        return reply.status, await reply.json()


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"ssh_key_names": ["lab", "on-call"]}, "invalid-parameters"),
        ({"name": "n" * 65}, "invalid-parameters"),
        ({"hostname": "Node_1"}, "invalid-parameters"),
        ({"tags": [{"key": "gpu-drover.io/group", "value": "x"}]}, "invalid-parameters"),
        ({"tags": [{"key": "lambda-ai-plan", "value": "x"}]}, "invalid-parameters"),
        ({"region_name": "nowhere-9"}, "invalid-parameters"),
        ({"ssh_key_names": ["nobody"]}, "object-does-not-exist"),
        ({"instance_type_name": "gpu_9x"}, "object-does-not-exist"),
        ({"image": {"family": "debian-13"}}, "object-does-not-exist"),
        ({"file_system_names": ["datasets-west"]}, "file-system-in-wrong-region"),
        ({"instance_type_name": "gpu_8x_b200_sxm6"}, "insufficient-capacity"),
    ],
)
async def test_the_emulator_refuses_what_lambda_would(rig, change, code):
    status, body = await post(rig, "launch", LAUNCH | change)
    assert (status, body["error"]["code"].rpartition("/")[2], rig.model.machines) == (400, code, [])


async def test_an_instance_without_user_data_never_joins_and_cannot_restart_while_it_boots(rig):
    rig.conditions.boot_seconds = 3600
    _, launched = await post(rig, "launch", LAUNCH)
    status, _ = await post(rig, "restart", launched["data"])
    assert (status, [machine.joins for machine in rig.model.machines]) == (409, [False])
