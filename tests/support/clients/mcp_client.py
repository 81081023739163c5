"""The official MCP client, with `drover mcp` as its server."""

import json
import sys
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters
from mcp.types import Implementation


class McpTestClient:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        return await self._call(tool, arguments, is_error=False)

    async def refusal(self, tool, code, **arguments):
        error = (await self._call(tool, arguments, is_error=True))["error"]
        assert error["code"] == code, error
        return error

    async def _call(self, tool, arguments, *, is_error):
        answer = await self.client.call_tool(tool, arguments)
        assert answer.is_error == is_error, answer.structured_content
        assert json.loads(answer.content[0].text) == answer.structured_content
        return answer.structured_content


@asynccontextmanager
async def mcp_client(server, name="helper", **options):
    async with Client(server, client_info=Implementation(name=name, version="1"), **options) as client:
        yield McpTestClient(client)


def mcp_command(fleet, *words):
    return StdioServerParameters(
        command=sys.executable, args=["-m", "starters.cli", "mcp", *words], env=fleet.environment()
    )
