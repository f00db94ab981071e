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
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext

from ._action import Action, Place
from ._ask import Options
from ._client import BaseClient, agate
from ._config import StrPath
from ._edits import tell
from ._permit import AsyncPermit, acting_on
from ._refusal import Refusal, uncheckable
from ._tools import Actions, accepting_edits, action_of, for_the_model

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
    A guardrail cannot change a call, so only `guard` accepts edits.
    """

    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        call = data.context
        tool, is_read_only = call.qualified_tool_name, False
        try:
            if mcp_server is not None:
                name, is_read_only = await _as_its_server_lists_it(data)
                tool = f"mcp.{mcp_server}.{name}"
            await _ask(call, tool, actions, client, {"read_only_hint": is_read_only, **options, "accept_edits": False})
        except Refusal as refusal:
            return ToolGuardrailFunctionOutput.reject_content(for_the_model(refusal))
        return ToolGuardrailFunctionOutput.allow()

    return ToolInputGuardrail(check, _NAME)


async def _ask(
    call: ToolContext[Any], tool: str, actions: Actions | None, client: BaseClient | None, options: Options
) -> AsyncPermit:
    session = call.run_config and call.run_config.group_id or ""
    in_run: Options = {"session": session, **accepting_edits(actions, tool, options)}
    return await agate(action_of(actions, tool, call.tool_arguments or "{}"), client, **in_run)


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

    def gated(tool: Tool) -> Tool:
        if tool.name in ungated:
            return tool
        # Another agent may share the tool.
        tool = copy.copy(tool)
        if isinstance(tool, FunctionTool):
            _gate_function(tool, actions, client, options)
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
            own = guardrail(actions=actions, mcp_server=server.name, client=client, **options)
            server.tool_input_guardrails = _with(server.tool_input_guardrails, own)
        agents += [to for to in each.handoffs if isinstance(to, Agent) and not any(to is seen for seen in agents)]
    return agent


def _gate_function(tool: FunctionTool, actions: Actions | None, client: BaseClient | None, options: Options) -> None:
    inner = tool.on_invoke_tool.inner if isinstance(tool.on_invoke_tool, _Invoker) else tool.on_invoke_tool
    # The framework looks at the invoker itself: to check `needs_approval`, and to pick a hand-made tool's context.
    if callable(tool.needs_approval) or not hasattr(inner, "prepare_arguments"):
        tool.on_invoke_tool, own = inner, guardrail(actions=actions, client=client, **options)
    else:
        # An edit would go past the tool's own guardrails, and a typed output has no room for the note.
        if tool.output_json_schema or any(other.name != _NAME for other in tool.tool_input_guardrails or ()):
            options = {**options, "accept_edits": False}
        tool.on_invoke_tool = invoker = _Invoker(inner, actions, client, options)
        own = ToolInputGuardrail(invoker.check, _NAME)
    tool.tool_input_guardrails = _with(tool.tool_input_guardrails, own)


def _with(others: list[ToolInputGuardrail[Any]] | None, own: ToolInputGuardrail[Any]) -> list[ToolInputGuardrail[Any]]:
    # Last, so that nobody is asked about a call that another guardrail rejects.
    return [*(other for other in others or () if other.name != _NAME), own]


class _Invoker:
    """Asks as a guardrail, so that the wait is outside the tool's timeout. Then it runs what was permitted."""

    def __init__(self, inner: Any, actions: Actions | None, client: BaseClient | None, options: Options) -> None:
        self.inner = inner
        self._asking = actions, client, options

    async def check(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        try:
            vars(data.context)[_NAME] = await _ask(data.context, data.context.qualified_tool_name, *self._asking)
        except Refusal as refusal:
            return ToolGuardrailFunctionOutput.reject_content(for_the_model(refusal))
        return ToolGuardrailFunctionOutput.allow()

    async def __call__(self, call: ToolContext[Any], arguments: str) -> Any:
        try:
            permit = vars(call).pop(_NAME, None) or await _ask(call, call.qualified_tool_name, *self._asking)
        except Refusal as refusal:
            return for_the_model(refusal)
        if permit.note:
            call.tool_arguments = arguments = permit.args_json
        with acting_on(permit):
            result = await self.inner(call, arguments)
        return _told(result, permit.note) if permit.note else result


def _told(result: object, note: str) -> object:
    parts = result if isinstance(result, list) else [result]
    if parts and all(isinstance(part, ToolOutputText | ToolOutputImage | ToolOutputFileContent) for part in parts):
        return [ToolOutputText(text=note), *parts]
    return tell(result if isinstance(result, dict) else str(result), note)


class _Wrapper:
    def __init__(self, inner: Any, cwd: StrPath | None, client: BaseClient | None, options: Options) -> None:
        # Guarding twice must not ask twice.
        self._inner: Any = inner._inner if isinstance(inner, _Wrapper) else inner
        self._place, self._client = Place(project=cwd, cwd=cwd), client
        self._options: Options = {**options, "accept_edits": False}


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
