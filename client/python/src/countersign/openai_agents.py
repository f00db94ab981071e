"""A guardrail for the OpenAI Agents SDK."""

import copy
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    FunctionTool,
    ShellCommandRequest,
    ShellTool,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)

from ._action import Action, Place
from ._ask import Options
from ._client import BaseClient, agate
from ._config import StrPath
from ._refusal import Refusal, uncheckable
from ._tools import Actions, action_of, for_the_model

__all__ = ["guard", "guardrail"]

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])

_NAME = "countersign"


def guardrail(
    *,
    actions: Actions | None = None,
    mcp_server: str | None = None,
    client: BaseClient | None = None,
    **options: Unpack[Options],
) -> ToolInputGuardrail[Any]:
    """For the `tool_input_guardrails` of a function tool, or of the MCP server named `mcp_server`.

    A refusal becomes the tool's output. The session is the run's `group_id` unless one is given.
    """

    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        call = data.context
        tool, is_read_only = call.qualified_tool_name, False
        try:
            if mcp_server is not None:
                name, is_read_only = await _as_its_server_lists_it(data)
                tool = f"mcp.{mcp_server}.{name}"
            session = call.run_config and call.run_config.group_id or ""
            in_run: Options = {"session": session, "read_only_hint": is_read_only, **options}
            await agate(action_of(actions, tool, call.tool_arguments or "{}"), client, **in_run)
        except Refusal as refusal:
            return ToolGuardrailFunctionOutput.reject_content(for_the_model(refusal))
        return ToolGuardrailFunctionOutput.allow()

    return ToolInputGuardrail(check, _NAME)


async def _as_its_server_lists_it(data: ToolInputGuardrailData) -> tuple[str, bool]:
    """An MCP tool's own name, which `include_server_in_tool_names` hides, and its `readOnlyHint`."""
    tools = [*data.agent.tools, *await data.agent.get_mcp_tools(data.context)]
    match [tool for tool in tools if tool.name == data.context.tool_name]:
        case [FunctionTool(_mcp_tool_binding=(_, str(name), *_), mcp_annotations=annotations)]:
            return name, annotations is not None and annotations.model_dump(by_alias=True).get("readOnlyHint") is True
    raise uncheckable("its MCP server does not list exactly one tool of that name")


def guard(
    agent: AnyAgent,
    *,
    actions: Actions | None = None,
    ungated: Collection[str] = (),
    cwd: StrPath | None = None,
    client: BaseClient | None = None,
    **options: Unpack[Options],
) -> AnyAgent:
    """Gates, in place, the tools and MCP servers of `agent` and of the agents listed as its handoffs.

    A tool that cannot be gated, such as one that OpenAI runs, raises `ValueError` unless `ungated`
    names it. `cwd` is where a `ShellTool` or an `ApplyPatchTool` works, if not here. It is their project too.
    """

    def with_guardrail(
        guardrails: list[ToolInputGuardrail[Any]] | None, server: str | None = None
    ) -> list[ToolInputGuardrail[Any]]:
        # Last, so that nobody is asked about a call that another guardrail rejects.
        others = [other for other in guardrails or () if other.name != _NAME]
        return [*others, guardrail(actions=actions, mcp_server=server, client=client, **options)]

    def gated(tool: Tool) -> Tool:
        if tool.name in ungated:
            return tool
        # Another agent may share the tool.
        tool = copy.copy(tool)
        if isinstance(tool, FunctionTool):
            tool.tool_input_guardrails = with_guardrail(tool.tool_input_guardrails)
        elif isinstance(tool, ShellTool) and tool.executor:
            tool.executor = _Executor(tool.executor, cwd, client, options)
        elif isinstance(tool, ApplyPatchTool):
            tool.editor = _Editor(tool.editor, cwd, client, options)
        else:
            raise ValueError(f"the tool {tool.name!r} cannot be gated; remove it, or name it in `ungated`")
        return tool

    agents: list[Agent[Any]] = [agent]
    for each in agents:
        each.tools = [gated(tool) for tool in each.tools]
        for server in each.mcp_servers:
            server.tool_input_guardrails = with_guardrail(server.tool_input_guardrails, server.name)
        agents += [to for to in each.handoffs if isinstance(to, Agent) and not any(to is seen for seen in agents)]
    return agent


class _Wrapper:
    def __init__(self, inner: Any, cwd: StrPath | None, client: BaseClient | None, options: Options) -> None:
        # Guarding twice must not ask twice.
        self._inner: Any = inner._inner if isinstance(inner, _Wrapper) else inner
        self._place, self._client, self._options = Place(project=cwd, cwd=cwd), client, options


class _Executor(_Wrapper):
    async def __call__(self, request: ShellCommandRequest) -> Any:
        try:
            # One by one: joined, an open quote in one command could make the next look like text.
            for command in request.data.action.commands:
                await agate(Action.shell(command, **self._place), self._client, **self._options)
        except Refusal as refusal:
            return for_the_model(refusal)
        return await _run(self._inner, request)


class _Editor(_Wrapper):
    async def create_file(self, operation: ApplyPatchOperation) -> Any:
        return await self._apply("Add", self._inner.create_file, operation)

    async def update_file(self, operation: ApplyPatchOperation) -> Any:
        return await self._apply("Update", self._inner.update_file, operation)

    async def delete_file(self, operation: ApplyPatchOperation) -> Any:
        return await self._apply("Delete", self._inner.delete_file, operation)

    async def _apply(self, verb: str, edit: Callable[..., Any], operation: ApplyPatchOperation) -> Any:
        move = f"*** Move to: {operation.move_to}\n" if operation.move_to else ""
        diff = operation.diff.removesuffix("\n") + "\n" if operation.diff else ""
        patch = f"*** Begin Patch\n*** {verb} File: {operation.path}\n{move}{diff}*** End Patch\n"
        try:
            if any("\n" in path or path != path.strip() for path in (operation.path, operation.move_to or "")):
                raise uncheckable("a path in it holds a line break, or starts or ends with a space")
            await agate(Action("patch", {"patch": patch}, **self._place), self._client, **self._options)
        except Refusal as refusal:
            return ApplyPatchResult(status="failed", output=for_the_model(refusal))
        return await _run(edit, operation)


async def _run(function: Callable[..., Any], argument: object) -> Any:
    result = function(argument)
    return await result if inspect.isawaitable(result) else result
