"""Tests that a compare-and-set distinguishes a lost race from a failure."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from drover.kube.client import ApiError, KubeClient
from drover.lab.runtime.control_plane import write_kubeconfig

ITEM = {"metadata": {"name": "ledger"}, "data": {"a": "1"}}


async def write(tmp_path, version, status):
    """Write ITEM to a server that answers with `status`, and with the request as its body."""

    async def echo(request):
        return web.json_response({"to": f"{request.method} {request.path}", **await request.json()}, status=status)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", echo)
    async with TestServer(app) as server:
        kubeconfig = write_kubeconfig(tmp_path / "config", {"server": str(server.make_url(""))}, {"token": "dummy"})
        async with KubeClient.from_kubeconfig(str(kubeconfig)) as client:
            return await client.compare_and_set("/configmaps", ITEM, version)


async def test_an_object_is_created_without_a_version_and_patched_only_at_the_version_given(tmp_path):
    assert await write(tmp_path, None, 201) == {"to": "POST /configmaps", **ITEM}
    at_version = {**ITEM, "metadata": {"name": "ledger", "resourceVersion": "7"}}
    assert await write(tmp_path, "7", 200) == {"to": "PATCH /configmaps/ledger", **at_version}


@pytest.mark.parametrize(("version", "status"), [(None, 409), ("7", 409), ("7", 404)])
async def test_an_object_that_was_created_changed_or_deleted_meanwhile_is_a_lost_race(tmp_path, version, status):
    assert await write(tmp_path, version, status) is None


@pytest.mark.parametrize(("version", "status"), [(None, 404), (None, 422), ("7", 500)])
async def test_a_missing_namespace_or_any_other_error_is_raised(tmp_path, version, status):
    with pytest.raises(ApiError) as raised:
        await write(tmp_path, version, status)
    assert raised.value.status == status
