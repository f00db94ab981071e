"""The wheel and the manual, as a new user meets them."""

import subprocess
import sys
from pathlib import Path

import agents
import pytest
from conftest import PATIENCE, POLICY, ROOT, examples
from countersign import v1
from langchain_core.messages import AIMessage
from test_frameworks import AgentsModel, ChatModel, function_call

PAGES = ["docs/reference/python.md", "docs/reference/agents-hermes.md", "docs/reference/agents-frameworks.md"]


@pytest.fixture(scope="session")
def clean_python(tmp_path_factory):
    """The wheel of the sdist, with the oldest dependencies that it accepts and nothing else."""
    folder = tmp_path_factory.mktemp("venv")
    [wheel] = (ROOT / "target/peers/python-dist").glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    oldest = ["grpcio==1.76.0", "platformdirs==4.0.0", "protobuf==6.31.1", "pyjwt==2.10.0"]
    subprocess.run([sys.executable, "-m", "pip", "--python", folder, "install", wheel, *oldest], check=True)
    return folder / "bin/python"


@pytest.mark.parametrize("page", ["docs/reference/python.md", "client/python/README.md"])
def test_the_wheel_runs_the_first_example_in_a_clean_virtualenv(clean_python, broker, page):
    process = subprocess.Popen([clean_python, "-c", examples(page, "python")[0]])
    held = broker.next_pending()
    assert not Path("done.txt").exists()
    broker.approve(held)
    assert process.wait(PATIENCE) == 0
    assert Path("done.txt").exists()
    assert broker.get(held.id).outcome.succeeded


def test_without_its_extra_following_over_nats_says_what_to_install(clean_python, broker):
    follow = "import countersign; countersign.Client().follow(nats='nats://127.0.0.1:1')"
    assert (
        "countersign-sdk[nats]" in subprocess.run([clean_python, "-c", follow], capture_output=True, text=True).stderr
    )


def test_the_wheel_is_typed(clean_python, workspace):
    Path("use.py").write_text("from countersign import *\ngate(Action('a'), context='chatt').request.idd\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", clean_python, "use.py"]
    found = subprocess.run(mypy, capture_output=True, text=True).stdout
    assert '"context" to "gate" has incompatible type' in found


def test_the_frameworks_examples_gate_their_tools(broker):
    broker.apply(POLICY + 'mode = "off"')
    args = {"path": "done.txt", "text": "hello"}
    call = AIMessage("", tool_calls=[{"name": "save", "args": args, "id": "c1"}])
    langchain, langgraph, openai = examples("docs/reference/agents-frameworks.md", "python")

    names = {"model": ChatModel(messages=iter([call, AIMessage("done")]))}
    exec(langchain + langgraph, names)
    names["agent"].invoke({"messages": ["go"]})
    names = {"model": AgentsModel(function_call("save", args))}
    exec(openai, names)
    agents.Runner.run_sync(names["agent"], "go")
    assert broker.tools_allowed_by(v1.BASIS_MODE) == ["write_file"] * 2


def test_every_policy_in_the_manual_loads(broker):
    policies = [policy for page in PAGES for policy in examples(page, "toml")]
    assert policies
    for policy in policies:
        broker.apply(policy)
