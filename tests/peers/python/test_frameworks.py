"""The real LangChain, LangGraph and OpenAI Agents, each with a scripted model."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import agents
import pytest
from agents.mcp import MCPServerStdio
from conftest import POLICY, in_background
from countersign import Action, v1
from countersign.langchain import CountersignMiddleware
from countersign.openai_agents import guard, guardrail
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from openai.types import responses

agents.set_tracing_disabled(True)

MADE = Path("made.txt")
ARGS = {"file": "made.txt", "text": "hello"}
ACTIONS = {"save": lambda args: Action.write_file(args["file"], args["text"])}


def save(file: str, text: str) -> str:
    """Saves a file."""
    Path(file).write_text(text)
    return "saved"


class ChatModel(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


class AgentsModel(agents.Model):
    """Makes one call, and then says what it was told."""

    def __init__(self, call):
        self.call = call

    async def get_response(self, system_instructions, input, *args, **kwargs):
        told = responses.ResponseOutputText(type="output_text", text=json.dumps(input[-1]), annotations=[])
        message = responses.ResponseOutputMessage(
            id="m1", type="message", role="assistant", status="completed", content=[told]
        )
        output, self.call = self.call or message, None
        return agents.ModelResponse(output=[output], usage=agents.Usage(), response_id=None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def function_call(name, args):
    return responses.ResponseFunctionToolCall(type="function_call", call_id=name, name=name, arguments=json.dumps(args))


async def run_agent(agent):
    return (await agents.Runner.run(agent, "go", run_config=agents.RunConfig(group_id="t1"))).final_output


@pytest.fixture(params=["langchain", "langchain asyncio", "langgraph", "openai guardrail", "openai guard"])
def run(request, broker):
    """Has the model call `save`, and returns what the model is told."""

    def run(args=ARGS, **options):
        model = AgentsModel(function_call("save", args))
        if request.param == "openai guardrail":
            tools = [agents.function_tool(save, tool_input_guardrails=[guardrail(**options)])]
            return asyncio.run(run_agent(agents.Agent("a", tools=tools, model=model)))
        if request.param == "openai guard":
            agent = agents.Agent("a", tools=[agents.function_tool(save)], model=model)
            return asyncio.run(run_agent(guard(guard(agent, **options), **options)))
        gate = CountersignMiddleware(**options)
        call = AIMessage("", tool_calls=[{"name": "save", "args": args, "id": "c1"}])
        config = {"configurable": {"thread_id": "t1"}}
        if request.param == "langgraph":
            node = ToolNode([tool(save)], wrap_tool_call=gate.wrap_tool_call, awrap_tool_call=gate.awrap_tool_call)
            graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
            return graph.invoke({"messages": [call]}, config)["messages"][-1].content
        agent = create_agent(ChatModel(messages=iter([call, AIMessage("done")])), [tool(save)], middleware=[gate])
        start = {"messages": ["go"]}
        end = agent.invoke(start, config) if request.param == "langchain" else asyncio.run(agent.ainvoke(start, config))
        return end["messages"][-2].content

    return run


def test_a_call_is_held_until_approved(broker, run):
    told = in_background(run, context="chat", actions=ACTIONS)
    held = broker.next_pending()
    assert (held.tool, held.session) == ("write_file", "t1")
    assert not MADE.exists()
    broker.approve(held)
    assert "saved" in told()
    assert MADE.read_text() == "hello"


def test_an_edit_reaches_the_tool_and_the_model(broker, run, request):
    broker.apply(POLICY + '[tools.save]\neditable = ["text"]')
    told = in_background(run, context="chat")
    held = broker.next_pending()
    is_offered = any(field.HasField("input") for field in held.card.fields)
    assert is_offered != ("guardrail" in request.node.name)
    broker.approve(held, {"text": "goodbye"} if is_offered else {})
    assert ("saved" in told(), "admin edited" in told()) == (True, is_offered)
    assert MADE.read_text() == ("goodbye" if is_offered else "hello")


@agents.tool_input_guardrail
def own_check(data):
    return agents.ToolGuardrailFunctionOutput.allow()


@pytest.mark.parametrize(
    "checks", [{"needs_approval": lambda context, args, call: False}, {"tool_input_guardrails": [own_check]}]
)
def test_no_edit_goes_past_a_tools_own_checks(broker, checks):
    broker.apply(POLICY + '[tools.save]\neditable = ["text"]')
    agent = agents.Agent(
        "a", tools=[agents.function_tool(save, **checks)], model=AgentsModel(function_call("save", ARGS))
    )
    told = in_background(lambda: asyncio.run(run_agent(guard(agent, context="chat"))))
    held = broker.next_pending()
    assert not any(field.HasField("input") for field in held.card.fields)
    broker.approve(held)
    assert "saved" in told()


def test_guard_leaves_the_frameworks_own_approval_in_place(broker):
    def pay(amount: int = 5000) -> str:
        return "paid"

    own = agents.function_tool(pay, strict_mode=False, needs_approval=lambda context, args, call: "amount" in args)
    agent = guard(agents.Agent("a", tools=[own], model=AgentsModel(function_call("pay", {}))))
    assert asyncio.run(agents.Runner.run(agent, "go")).interruptions


def test_a_denial_reaches_the_model(broker, run):
    told = in_background(run, context="chat")
    assert broker.deny(reason="wrong file").tool == "save"
    assert "wrong file" in told()
    assert not MADE.exists()


def test_a_broker_that_is_down_blocks(broker, run, caplog):
    broker.kill()
    assert "cannot be reached" in run(context="chat", reach_within=0.2)
    assert broker.url in caplog.text
    assert not MADE.exists()


def test_arguments_that_do_not_fit_are_refused_to_the_model(broker, run):
    assert "do not fit the tool" in run({"file": "made.txt"}, actions=ACTIONS)


def test_yolo_is_a_wish(broker, run, monkeypatch):
    monkeypatch.setenv("COUNTERSIGN_YOLO", "1")
    run()
    assert [request.cause for request in broker.requests()] == [v1.CAUSE_UNATTENDED]
    assert not MADE.exists()
    broker.apply(POLICY + "self_bypass = true")
    assert "saved" in run()


class Editor:
    def create_file(self, operation):
        return save(operation.path, operation.diff)

    update_file = delete_file = create_file


def execute(request):
    subprocess.run(request.data.action.commands[0], shell=True, check=True)
    return "saved"


async def run_shell():
    action = {"commands": ["touch made.txt"]}
    call = responses.ResponseFunctionShellToolCall(
        id="s", call_id="c1", type="shell_call", status="completed", action=action
    )
    agent = agents.Agent("a", tools=[agents.ShellTool(executor=execute)], model=AgentsModel(call))
    return await run_agent(guard(guard(agent), context="chat"))


async def run_patch():
    operation = {"type": "create_file", "path": "made.txt", "diff": "+hello\n"}
    call = responses.ResponseApplyPatchToolCall(
        id="p", call_id="c1", type="apply_patch_call", status="completed", operation=operation
    )
    agent = agents.Agent("a", tools=[agents.ApplyPatchTool(Editor())], model=AgentsModel(call))
    return await run_agent(guard(agent, context="chat"))


async def run_mcp(is_read_only=None, is_prefixed=False, context="chat"):
    annotations = None if is_read_only is None else f"ToolAnnotations(readOnlyHint={is_read_only})"
    script = (
        "from mcp.server.mcpserver import MCPServer\nfrom mcp.types import ToolAnnotations\n"
        f"server = MCPServer('files')\n@server.tool(annotations={annotations})\n"
        "def save(file: str, text: str) -> str:\n    open(file, 'w').close()\n    return 'saved'\nserver.run()"
    )
    command = {"command": sys.executable, "args": ["-c", script]}
    async with MCPServerStdio(command, name="files", client_session_timeout_seconds=120) as server:
        model = AgentsModel(function_call("mcp_files__save" if is_prefixed else "save", ARGS))
        naming = {"include_server_in_tool_names": is_prefixed}
        agent = agents.Agent("a", mcp_servers=[server], mcp_config=naming, model=model)
        return await run_agent(guard(agent, context=context))


async def run_handoff():
    clerk = agents.Agent("clerk", tools=[agents.function_tool(save)], model=AgentsModel(function_call("save", ARGS)))
    desk = agents.Agent("desk", handoffs=[clerk], model=AgentsModel(function_call("transfer_to_clerk", {})))
    clerk.handoffs.append(desk)
    return await run_agent(guard(desk, context="chat"))


@pytest.mark.parametrize(
    ("story", "name"), [(run_shell, "shell"), (run_patch, "patch"), (run_mcp, "mcp.files.save"), (run_handoff, "save")]
)
def test_guard_covers_the_other_tools_of_openai_agents(broker, story, name):
    told = in_background(asyncio.run, story())
    assert broker.approve().tool == name
    assert "saved" in told()
    MADE.unlink()

    told = in_background(asyncio.run, story())
    broker.deny(reason="wrong file")
    assert "wrong file" in told()
    assert not MADE.exists()


@pytest.mark.parametrize(
    ("trusted", "hint", "runs"), [("files", True, True), ("files", False, False), ("crm", True, False)]
)
def test_openai_agents_passes_on_an_mcp_tools_annotation(broker, trusted, hint, runs):
    broker.apply(POLICY + f'trust_read_only = ["mcp.{trusted}.*"]')
    asyncio.run(run_mcp(is_read_only=hint, context="cron"))
    assert MADE.exists() == runs


def test_a_rule_sees_an_mcp_tool_that_openai_agents_has_renamed(broker):
    broker.apply(POLICY + 'mode = "off"\n[[rule]]\ntool = ["mcp.files.save"]\nverdict = "deny"')
    assert "Policy does not permit" in asyncio.run(run_mcp(is_prefixed=True))
    assert not MADE.exists()


def test_a_tool_that_cannot_be_gated_must_be_named():
    agent = agents.Agent("a", tools=[agents.WebSearchTool()])
    with pytest.raises(ValueError, match="'web_search' cannot be gated"):
        guard(agent)
    assert guard(agent, ungated=["web_search"]) is agent


@pytest.mark.parametrize("hint", [True, False])
def test_langchain_passes_on_a_tools_annotation(broker, hint):
    broker.apply(POLICY + 'trust_read_only = ["save"]')
    annotated = tool(save)
    annotated.metadata = {"readOnlyHint": hint}
    call = AIMessage("", tool_calls=[{"name": "save", "args": ARGS, "id": "c1"}])
    model = ChatModel(messages=iter([call, AIMessage("done")]))
    create_agent(model, [annotated], middleware=[CountersignMiddleware()]).invoke({"messages": ["go"]})
    assert MADE.exists() == hint
