"""One tool of an MCP server: its name, and what the model is told when a call fails."""

from typing import Any, Unpack

from mcp import types

from noeta_client.contract.text import clean, to_json
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.kernel.task.errors import describe
from noeta_server.models.encoding import wire_name
from noeta_server.plugins.mcp.connection import Connection
from noeta_server.plugins.mcp.failures import Failure, Lost, Refused
from noeta_server.plugins.mcp.headers import TaskHeaders, headers_of_task
from noeta_server.plugins.mcp.results import output_of
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.tool import Options, ToolError, ToolOutput, unknown_outcome
from noeta_server.tools.described import DescribedTool


class McpTool(DescribedTool):
    def __init__(
        self,
        server: str,
        listed: types.Tool,
        connection: Connection,
        task_headers: TaskHeaders | None,
        **options: Unpack[Options],
    ) -> None:
        schema_json = to_json(listed.input_schema)
        name = wire_name(f"{server}__{listed.name}")
        super().__init__(ToolSpec(name, clean(listed.description or ""), schema_json), **options)
        self._server, self._own_name = server, listed.name
        self._connection, self._task_headers = connection, task_headers

    async def run(self, ctx: ToolContext, arguments: dict[str, Any]) -> ToolOutput:
        headers, lost = await self._headers(ctx), ""
        for _ in range(2 if self.retry_safe or self.read_only else 1):
            try:
                return output_of(await self._connection.call(self._own_name, arguments, headers))
            except Lost as error:
                lost = f"the MCP server {self._server} gave no result ({error})"
            except Failure as error:
                # That a second try never ran says nothing about the first.
                if lost:
                    break
                what = "was refused, so it did not run" if isinstance(error, Refused) else "was not sent"
                raise ToolError(f"This call {what}. MCP server {self._server}: {error}") from None
        return unknown_outcome(lost)

    async def _headers(self, ctx: ToolContext) -> dict[str, str] | None:
        if self._task_headers is None:
            return None
        try:
            return await headers_of_task(self._task_headers, ctx)
        except Exception as error:
            raise ToolError(
                f"This call was not sent. The task_headers of MCP server {self._server}: {describe(error)}"
            ) from None
