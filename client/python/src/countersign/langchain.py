"""Middleware for LangChain agents and LangGraph's `ToolNode`."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ._action import Action
from ._ask import Options
from ._client import BaseClient, agate, gate
from ._refusal import Refusal
from ._tools import Actions, action_of, for_the_model

__all__ = ["CountersignMiddleware"]

Result = ToolMessage | Command[Any]


class CountersignMiddleware(AgentMiddleware[Any, Any]):
    """Runs each tool call only with a permit. A refusal becomes the tool's error message.

    List it last, so that it sees each call as other middleware has left it. The session is the
    run's `thread_id` unless one is given.
    """

    def __init__(
        self, *, actions: Actions | None = None, client: BaseClient | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__()
        self._actions, self._client, self._options = actions, client, options

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]) -> Result:
        try:
            permit = gate(self._action(request), self._client, **self._options_for(request))
        except Refusal as refusal:
            return _refused(request, refusal)
        with permit:
            result = handler(request)
            permit.report(_succeeded(result))
            return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        try:
            permit = await agate(self._action(request), self._client, **self._options_for(request))
        except Refusal as refusal:
            return _refused(request, refusal)
        async with permit:
            result = await handler(request)
            await permit.report(_succeeded(result))
            return result

    def _action(self, request: ToolCallRequest) -> Action:
        return action_of(self._actions, request.tool_call["name"], request.tool_call["args"])

    def _options_for(self, request: ToolCallRequest) -> Options:
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        # LangChain's MCP adapters keep a tool's annotations here.
        hint = request.tool and (request.tool.metadata or {}).get("readOnlyHint")
        return {"session": "" if thread is None else str(thread), "read_only_hint": hint is True, **self._options}


def _refused(request: ToolCallRequest, refusal: Refusal) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(for_the_model(refusal), name=call["name"], tool_call_id=call["id"], status="error")


def _succeeded(result: Result) -> bool:
    return not (isinstance(result, ToolMessage) and result.status == "error")
