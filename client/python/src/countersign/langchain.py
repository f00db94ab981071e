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
from ._edits import edited, tell
from ._permit import AsyncPermit, Permit, acting_on
from ._refusal import Refusal
from ._tools import Actions, accepting_edits, action_of, for_the_model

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
            request = _edited(request, permit)
        except Refusal as refusal:
            return _refused(request, refusal)
        with permit, acting_on(permit):
            result = handler(request)
            permit.report(_succeeded(result))
            return _told(result, request, permit.note)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        try:
            permit = await agate(self._action(request), self._client, **self._options_for(request))
            request = _edited(request, permit)
        except Refusal as refusal:
            return _refused(request, refusal)
        async with permit:
            with acting_on(permit):
                result = await handler(request)
            await permit.report(_succeeded(result))
            return _told(result, request, permit.note)

    def _action(self, request: ToolCallRequest) -> Action:
        return action_of(self._actions, request.tool_call["name"], request.tool_call["args"])

    def _options_for(self, request: ToolCallRequest) -> Options:
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        # LangChain's MCP adapters keep a tool's annotations here.
        hint = request.tool and (request.tool.metadata or {}).get("readOnlyHint")
        options = accepting_edits(self._actions, request.tool_call["name"], self._options)
        return {"session": "" if thread is None else str(thread), "read_only_hint": hint is True, **options}


def _edited(request: ToolCallRequest, permit: Permit | AsyncPermit) -> ToolCallRequest:
    call = request.tool_call
    return request.override(tool_call={**call, "args": edited(call["args"], permit)}) if permit.note else request


def _told(result: Result, request: ToolCallRequest, note: str) -> Result:
    if not note:
        return result
    update = result.update if isinstance(result, Command) and isinstance(result.update, dict) else {}
    for message in (result, *update.get("messages", ())):
        if isinstance(message, ToolMessage) and message.tool_call_id == request.tool_call["id"]:
            said = message.content
            message.content = tell(said, note) if isinstance(said, str) else [{"type": "text", "text": note}, *said]
    return result


def _refused(request: ToolCallRequest, refusal: Refusal) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(for_the_model(refusal), name=call["name"], tool_call_id=call["id"], status="error")


def _succeeded(result: Result) -> bool:
    return not (isinstance(result, ToolMessage) and result.status == "error")
