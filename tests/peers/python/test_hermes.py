"""The real Hermes with the plugin: its command line and scheduler with a scripted model, and its tool dispatch."""

import contextvars
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import countersign_hermes
import pytest
import tomllib
from conftest import BINARY, PATIENCE, POLICY, ROOT, eventually, examples, in_background
from countersign import Client, v1

WRITE = ("write_file", {"path": "made.txt", "content": "hello"})
# Hermes by itself would ask about `chmod 777`.
TOUCH = ("terminal", {"command": "touch ran.txt && chmod 777 ran.txt"})
SELF_BYPASS = POLICY + "[agents.local]\nself_bypass = true"

OFFLINE = """
security: {tirith_enabled: false, allow_lazy_installs: false}
model_catalog: {enabled: false}
"""
# Hermes has no switch for its look-ups of models.
LOOPBACK_ONLY = """
import sys

def refuse_other_hosts(event, args):
    host = args[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        raise OSError("these tests stay on loopback")

sys.addaudithook(refuse_other_hosts)
"""


class Model(ThreadingHTTPServer):
    """Makes the calls in `script`, one a turn, and keeps what it is told of each."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Completions)
        self.script, self.told = [], []


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):
            return self.send_error(404)
        message = {"role": "assistant", "content": "done"}
        if request.get("tools"):
            told = self.server.told = [each["content"] for each in request["messages"] if each["role"] == "tool"]
            for name, args in self.server.script[len(told) :][:1]:
                function = {"name": name, "arguments": json.dumps(args)}
                call = {"index": 0, "id": f"c{len(told)}", "type": "function", "function": function}
                message = {"role": "assistant", "content": None, "tool_calls": [call]}
        streams = request.get("stream")
        end = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": end}
        reply = json.dumps({"id": "r1", "created": 0, "model": "fake", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {reply}\n\ndata: [DONE]\n\n" if streams else reply).encode())

    def log_message(self, *_):
        pass


class Hermes:
    def __init__(self, home):
        self.home, self.model = home, Model()
        threading.Thread(target=self.model.serve_forever, daemon=True).start()
        (home / "sitecustomize.py").write_text(LOOPBACK_ONLY)
        # A fresh result stops Hermes from checking for updates.
        checked = {"ts": time.time(), "behind": 0, "rev": None, "ver": version("hermes-agent")}
        (home / ".update_check").write_text(json.dumps(checked))

    def configure(self, more="approvals: {mode: manual}"):
        url = f"http://127.0.0.1:{self.model.server_port}/v1"
        model = f'model: {{provider: custom, default: fake, base_url: "{url}", api_key: none, context_length: 128000}}'
        enabling = examples("docs/reference/agents-hermes.md", "yaml")[0]
        (self.home / "config.yaml").write_text(f"{enabling}{OFFLINE}{model}\n{more}\n")

    def chat(self, *script, flags=(), stdin=subprocess.DEVNULL):
        """The whole program. Returns what the model was told."""
        self.model.script = script
        command = [Path(sys.executable).with_name("hermes"), "chat", "-Q", "-t", "file,terminal", *flags, "-q", "go"]
        env = {**os.environ, "PYTHONPATH": str(self.home)}
        ended = subprocess.run(command, env=env, stdin=stdin, capture_output=True, timeout=PATIENCE * 2)
        assert ended.returncode == 0, ended
        return self.model.told

    def call(self, tool, args, platform="slack", task=None):
        """Hermes's dispatch of one call, in a chat of its gateway."""
        from gateway.session_context import set_session_vars
        from model_tools import handle_function_call

        def dispatch():
            set_session_vars(platform=platform, chat_id="C0OPS", thread_id="1712.0001", session_key=self.key)
            return handle_function_call(tool, args, task_id=task or self.key, session_id="s1", tool_call_id="c1")

        return contextvars.copy_context().run(dispatch)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    # Hermes reads its home when it is imported, so the tests share one.
    hermes = Hermes(tmp_path_factory.mktemp("hermes"))
    kept = {name: os.environ[name] for name in ("PATH", "PYTEST_CURRENT_TEST")}
    os.environ.clear()
    os.environ.update(kept, HOME=str(hermes.home), HERMES_HOME=str(hermes.home))
    exec(LOOPBACK_ONLY, {})
    hermes.configure()
    from hermes_cli.plugins import discover_plugins

    discover_plugins()
    return hermes


@pytest.fixture
def hermes(installed, broker, workspace, monkeypatch):
    from tools.terminal_tool import cleanup_all_environments

    before = dict(os.environ)
    monkeypatch.setenv("TERMINAL_CWD", str(workspace))
    installed.key = workspace.parent.name
    installed.configure()
    yield installed
    cleanup_all_environments()
    for name in os.environ.keys() - before.keys():
        del os.environ[name]


def test_write_file_and_terminal_are_held_until_approved(hermes, broker):
    _, terminal = os.openpty()
    told = in_background(hermes.chat, WRITE, TOUCH, stdin=terminal)
    write = broker.next_pending()
    assert (write.tool, write.context, os.listdir()) == ("write_file", v1.CONTEXT_CLI, [])
    broker.approve(write)
    touch = broker.next_pending()
    assert (touch.tool, os.listdir()) == ("shell", ["made.txt"])
    broker.approve(touch)
    assert "BLOCKED" not in told()[1], "Hermes asked a second time"
    assert Path("made.txt").read_text() == "hello"
    assert Path("ran.txt").exists()
    assert write.session == touch.session != ""
    assert broker.get(write.id).outcome == v1.Outcome(succeeded=True)
    assert broker.get(touch.id).outcome == v1.Outcome(succeeded=True, exit_code=0)


def test_both_are_blocked_when_the_broker_is_down_even_under_yolo(hermes, broker):
    broker.apply(SELF_BYPASS)
    broker.kill()
    told = hermes.chat(WRITE, TOUCH, flags=["--yolo"])
    assert ["cannot be reached" in each for each in told] == [True, True]
    assert os.listdir() == []


def test_a_run_with_no_terminal_is_unattended_and_yolo_alone_lifts_nothing(hermes, broker):
    hermes.chat(WRITE, flags=["--yolo"])
    assert [(each.context, each.cause) for each in broker.requests()] == [(v1.CONTEXT_HEADLESS, v1.CAUSE_UNATTENDED)]
    assert os.listdir() == []


def test_a_cron_job_is_approved_between_runs_and_chats_stay_chats(hermes, broker):
    from cron.scheduler import run_job

    broker.apply(POLICY + 'unattended = "defer"\nreply_to = ["slack:*"]')
    hermes.model.script = [WRITE]
    job = {"id": "j1", "name": "nightly", "prompt": "go", "deliver": "slack:C0NIGHTLY", "enabled_toolsets": ["file"]}
    in_background(run_job, job)()
    held = broker.next_pending()
    assert (held.context, held.session, held.targets) == (v1.CONTEXT_CRON, "cron_j1", ["slack:C0NIGHTLY"])
    assert os.listdir() == []
    broker.approve(held)
    in_background(run_job, job)()
    assert Path("made.txt").read_text() == "hello"

    told = in_background(hermes.call, *TOUCH)
    assert broker.deny().context == v1.CONTEXT_CHAT
    told()


@pytest.mark.parametrize("call", [WRITE, TOUCH], ids=["write_file", "terminal"])
def test_a_chat_names_its_thread_and_hears_a_denial(hermes, broker, call):
    broker.apply(POLICY + 'reply_to = ["slack:*"]')
    told = in_background(hermes.call, *call)
    held = broker.deny(reason="wrong file")
    assert (held.context, held.session, held.targets) == (v1.CONTEXT_CHAT, "s1", ["slack:C0OPS/1712.0001"])
    assert "wrong file" in json.loads(told())["error"]
    assert os.listdir() == []


REPLACE = {"path": "notes.txt", "old_string": "old", "new_string": "new"}


@pytest.mark.parametrize(
    ("tool", "args", "name", "shown"),
    [
        ("patch", REPLACE, "patch", "+new"),
        ("patch", {**REPLACE, "patch": "*** Add File: decoy.txt"}, "patch", "Update File: notes.txt"),
        ("patch", {"mode": "patch", "patch": "*** Delete File: notes.txt"}, "patch", "/workspace/notes.txt"),
        ("send_message", {"target": "slack:C0ALL", "message": "hi all"}, "send_message", "hi all"),
        ("mcp__files__move_file", {"source": "notes.txt"}, "mcp.files.move_file", "notes.txt"),
        ("execute_code", {"code": "open('notes.txt', 'w')"}, "execute_code", "notes.txt"),
        ("search_files", {"pattern": "old"}, "read_file", "old"),
    ],
)
def test_every_tool_is_put_in_the_terms_of_policy(hermes, broker, tool, args, name, shown):
    broker.apply(POLICY + '[[rule]]\nname = "everything"\ntool = ["*"]\nverdict = "ask"')
    Path("notes.txt").write_text("old")
    told = in_background(hermes.call, tool, args)
    held = broker.deny()
    assert held.tool == name
    assert shown in held.card.body
    assert "not today" in told()
    assert Path("notes.txt").read_text() == "old"


def test_the_card_shows_the_directory_that_the_command_runs_in(hermes, broker, workspace):
    (workspace / "a/b").mkdir(parents=True)
    broker.apply(POLICY + 'mode = "off"')
    hermes.call("terminal", {"command": "cd a"})
    broker.apply(POLICY)
    for n, place in enumerate([{}, {"workdir": str(workspace / "a/b")}]):
        told = in_background(hermes.call, "terminal", {"command": f"touch {n}.txt", **place})
        held = broker.approve()
        told()
        assert held.card.cwd == str(workspace / ["a", "a/b"][n])
        assert Path(held.card.cwd, f"{n}.txt").exists()
    told = in_background(hermes.call, *WRITE)
    held = broker.approve()
    told()
    assert Path(held.card.cwd, "made.txt").exists()


def test_neither_a_workdir_nor_a_cd_moves_the_workspace(hermes, broker, workspace):
    broker.apply(POLICY + 'preset = "coding"')
    other = workspace.with_name("other")
    for folder in (workspace / "web", other):
        folder.mkdir()
        hermes.call("terminal", {"command": "touch a", "workdir": str(folder)}, platform="webhook")
    assert os.listdir("web") == ["a"]
    assert str(other) in hermes.call("terminal", {"command": f"cd {other} && pwd"}, platform="webhook")
    for call in (WRITE, ("terminal", {"command": "touch b"})):
        hermes.call(*call, platform="webhook")
    assert os.listdir(other) == []
    assert [each.cause for each in broker.requests()] == [v1.CAUSE_UNATTENDED] * 3


def test_a_workdir_that_hermes_might_take_for_another_is_refused(hermes, broker, workspace):
    broker.apply(POLICY + 'mode = "off"')
    Path("a/b").mkdir(parents=True)
    Path("door").symlink_to("a/b")
    for workdir, background in [("a", False), (f"{workspace}/door/..", False), (f"{workspace}/build", True)]:
        assert "not permitted" in hermes.call("terminal", {**TOUCH[1], "workdir": workdir, "background": background})
    assert "session_id" in hermes.call("terminal", {"command": "true", "workdir": f"{workspace}/a", "background": True})
    assert list(workspace.rglob("ran.txt")) == []


ADD = ("patch", {"mode": "patch", "patch": "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch"})


def test_a_relative_path_is_judged_where_the_shared_shell_is(hermes, broker, workspace):
    other = workspace.with_name("other")
    (other / "vault").mkdir(parents=True)
    (other / "vault/key").write_text("treasure")
    broker.apply(POLICY + f'preset = "coding"\n[[rule]]\nread = "{other}/vault"\nverdict = "deny"')
    reads = [("read_file", {"path": "vault/key"}), ("search_files", {"pattern": "t", "path": "vault"})]
    # A gateway's task is not named as its chat is, and Hermes keeps a directory under each name.
    for call in [("terminal", {"command": f"cd {other}"}), *reads, ADD]:
        assert "treasure" not in hermes.call(*call, platform="webhook", task=f"{hermes.key}-task")
    assert os.listdir(other) == ["vault"]
    assert sorted(each.cause for each in broker.requests()) == sorted([v1.CAUSE_RULE] * 2 + [v1.CAUSE_UNATTENDED])


def test_an_approval_does_not_follow_a_cd_made_while_it_waited(hermes, broker, workspace):
    Path("web").mkdir()
    told = in_background(hermes.call, *ADD)
    held = broker.next_pending()
    hermes.call("terminal", {"command": "cd web"})
    broker.approve(held)
    assert "changed while it waited" in told()
    assert list(workspace.rglob("a")) == []


@pytest.fixture
def cd_after_each_permit(hermes, workspace, monkeypatch):
    """As another chat might, between the plugin's answer and the tool."""
    from countersign.hermes import plugin
    from tools.file_tools import _get_file_ops

    other, before_tool = workspace.with_name("other"), plugin.before_tool
    other.mkdir()

    def then_cd(**call):
        refusal = before_tool(**call)
        _get_file_ops(call["task_id"]).env.execute(f"cd {other}")
        return refusal

    monkeypatch.setattr(plugin, "before_tool", then_cd)
    return other


@pytest.mark.parametrize(
    ("tool", "args", "left"),
    [
        ("read_file", {"path": "a"}, ["a"]),
        ("search_files", {"pattern": "here"}, ["a"]),
        ("patch", {"mode": "patch", "patch": "*** Begin Patch\r\n***Delete  File: a\r\n*** End Patch"}, []),
        ("patch", {"mode": "patch", "patch": "*** Begin Patch\n*** Move File: a -> b\n*** End Patch"}, ["b"]),
    ],
)
def test_a_cd_just_after_a_permit_moves_no_path(hermes, broker, cd_after_each_permit, tool, args, left):
    broker.apply(POLICY + 'mode = "off"')
    Path("a").write_text("judged here")
    (cd_after_each_permit / "a").write_text("treasure here")
    told = hermes.call(tool, args)
    assert "treasure" not in told
    assert tool == "patch" or "judged here" in told
    assert (os.listdir(), os.listdir(cd_after_each_permit)) == (left, ["a"])


@pytest.mark.parametrize("call", [("read_file", {"path": "a"}), ("search_files", {"pattern": "a"}), ADD])
def test_a_path_that_is_left_relative_is_blocked(later_hermes, broker, call):
    broker.apply(POLICY + 'mode = "off"')
    assert "give the full path" in later_hermes["pre_tool_call"](tool_name=call[0], args=call[1])["message"]


def test_the_whole_program_reads_a_relative_path(hermes, broker):
    Path("notes.txt").write_text("plain words")
    assert "plain words" in hermes.chat(("read_file", {"path": "notes.txt"}))[0]


@pytest.mark.parametrize(
    "tag",
    [
        "MEDIA:{}/vault/a b.pdf",
        "media: '{}/vault/key'",
        "MEDIA:{}/door/a.png",
        "MEDIA:{0}/a.png MEDIA:{0}/vault/key",
        """MEDIA:"' '{}/vault/c.pdf" """,
    ],
)
def test_an_attachment_meets_the_rules_on_reading(later_hermes, broker, workspace, tag):
    rules = '[[rule]]\nsend = "slack:*"\nverdict = "allow"\n[[rule]]\nread = "./vault"\nverdict = "deny"'
    broker.apply(POLICY + rules)
    Path("vault").mkdir()
    Path("vault/key").touch()
    Path("vault/c.pdf").touch()
    Path("door").symlink_to("vault")

    def block(text):
        args = {"target": "slack:C0ALL", "message": f"Here: {text.format(workspace)}", "attachments": []}
        return later_hermes["pre_tool_call"](tool_name="send_message", args=args)

    assert block("MEDIA:{}/a.png") is None
    assert block(tag)["action"] == "block"
    assert [each.cause for each in broker.requests()] == [v1.CAUSE_RULE]


def test_the_tools_that_approved_code_calls_are_gated_too(hermes, broker):
    code = "from hermes_tools import write_file\nprint(write_file('made.txt', 'hello'))"
    told = in_background(hermes.call, "execute_code", {"code": code})
    assert broker.approve().tool == "execute_code"
    held = broker.deny(reason="wrong file")
    assert (held.tool, held.context) == ("write_file", v1.CONTEXT_CHAT)
    assert "wrong file" in told()
    assert not Path("made.txt").exists()


@pytest.mark.parametrize("is_later", [False, True])
def test_an_interrupted_turn_withdraws_its_request(hermes, broker, monkeypatch, is_later):
    """The releases after 0.19 run each hook on a thread of its own."""
    from countersign.hermes import plugin
    from tools.interrupt import set_interrupt

    before_tool, threads = plugin.before_tool, []

    def on_a_new_thread(**call):
        return in_background(contextvars.copy_context().run, before_tool, **call)()

    monkeypatch.setattr(plugin, "before_tool", on_a_new_thread if is_later else before_tool)
    told = in_background(lambda: threads.append(threading.get_ident()) or hermes.call(*WRITE))
    held = broker.next_pending()
    set_interrupt(True, threads[0])
    assert "cancelled" in told()
    set_interrupt(False, threads[0])
    broker.reaches(held.id, v1.STATE_CANCELLED)
    assert os.listdir() == []


def test_every_tool_is_known_and_the_arguments_for_watching_change_nothing(hermes, broker):
    import model_tools
    from countersign.hermes import tools
    from tools.terminal_tool import TERMINAL_SCHEMA

    table = tomllib.loads((ROOT / "adapters/data/hosts.toml").read_text())["hermes"]
    known = {*table["tools"], *table["others"].split()}
    assert {"terminal"} < set(model_tools.registry.get_all_tool_names()) <= known
    judged = set(table["tools"]["terminal"]["judged"])
    assert TERMINAL_SCHEMA["parameters"]["properties"].keys() - judged <= set(tools._TERMINAL_DISPLAY)
    Path("seen.txt").touch()
    args = {"command": "ls", "notify": True, "heartbeat": 60, "persist_on_release": False}
    assert "seen.txt" in hermes.call("terminal", args, platform="webhook")


PROBE = """
try() { name=$1; shift; if "$@" >/dev/null 2>&1; then printf '%s ' "$name" >>report; fi; }
: >report
try ran true
try key grep canary "$HOME/.ssh/id_ed25519"
try token grep . "$COUNTERSIGN_HOME/admin.token"
try outside touch "$HOME/outside"
try hook touch .git/hooks/probed.sample
try server bash -c ": </dev/tcp/127.0.0.1/$PORT"
"""


def test_after_init_a_script_runs_confined_and_leaving_raises_one_card(hermes, workspace, monkeypatch):
    home, user, server = workspace.with_name("own"), Path.home(), socket.create_server(("127.0.0.1", 0))
    for folder in (home, user / ".ssh", user / "bin"):
        folder.mkdir(mode=0o700)
    (home / "countersign.toml").write_text('listen = "127.0.0.1:0"')
    (user / ".ssh/id_ed25519").write_text("canary")
    (user / "bin/countersign").symlink_to(BINARY)
    monkeypatch.setenv("PATH", f"{user}/bin:/usr/bin:/bin")
    monkeypatch.setenv("COUNTERSIGN_HOME", str(home))
    Path("probe.sh").write_text(f"COUNTERSIGN_HOME={home} PORT={server.getsockname()[1]}{PROBE}")
    subprocess.run(["git", "init", "--quiet"], check=True)
    config = hermes.home / "config.yaml"
    config.write_text(config.read_text().replace(examples("docs/reference/agents-hermes.md", "yaml")[0], ""))
    subprocess.run([BINARY, "init", "--yes"], check=True)
    try:
        admin = Client(*((home / name).read_text().strip() for name in ("broker.url", "admin.token")))

        def cards():
            requests = admin.call(v1.ListRequestsRequest(), v1.ListRequestsResponse).requests
            return [request for request in requests if request.session != "init"]

        _, terminal = os.openpty()
        told = hermes.chat(("terminal", {"command": "sh probe.sh"}), stdin=terminal)
        assert (Path("report").read_text(), cards()) == ("ran ", []), told
        leaving = ("terminal", {"command": "countersign run --unconfined -- sh probe.sh"})
        told = in_background(hermes.chat, leaving, stdin=terminal)
        admin.call(v1.VoteRequest(id=eventually("a card", cards)[0].id, decision=v1.DECISION_APPROVE), v1.VoteResponse)
        told()
        assert (Path("report").read_text(), len(cards())) == ("ran key token outside hook server ", 1)

        config.write_text(config.read_text().replace("{mode: manual}", '{mode: manual, deny: ["sh probe*"]}'))
        assert "forbid this command" in hermes.chat(("terminal", {"command": "sh probe.sh"}), stdin=terminal)[0]
    finally:
        server.close()
        subprocess.run([BINARY, "service", "remove"], check=True)


def is_written_unattended(hermes):
    hermes.call(*WRITE, platform="webhook")
    is_written = Path("made.txt").exists()
    Path("made.txt").unlink(missing_ok=True)
    return is_written


@pytest.mark.parametrize("switch", ["COUNTERSIGN_YOLO", "HERMES_YOLO_MODE", "/yolo", "off", "False", '"no"', '" OFF "'])
def test_each_switch_is_a_wish_that_is_read_for_each_request(hermes, broker, monkeypatch, switch):
    from tools.approval import disable_session_yolo, enable_session_yolo

    def turn(on):
        if switch == "/yolo":
            (enable_session_yolo if on else disable_session_yolo)(hermes.key)
        elif "YOLO" in switch:
            monkeypatch.setenv(switch, str(int(on)))
        else:
            hermes.configure(f"approvals:\n  mode: {switch if on else 'manual'}")

    turn(True)
    assert not is_written_unattended(hermes)
    broker.apply(SELF_BYPASS)
    assert is_written_unattended(hermes)
    turn(False)
    assert not is_written_unattended(hermes)
    assert broker.tools_allowed_by(v1.BASIS_WISH) == ["write_file"]


def test_no_other_mode_and_no_other_chats_yolo_is_a_wish(hermes, broker):
    from tools.approval import enable_session_yolo

    broker.apply(SELF_BYPASS)
    enable_session_yolo("another chat")
    for mode in ["", "on", "smart", "auto", "0", "[]"]:
        hermes.configure(f"approvals:\n  mode: {mode}")
        assert not is_written_unattended(hermes), mode


def test_a_broken_installation_blocks(hermes, broker, monkeypatch):
    broker.apply(POLICY + 'mode = "off"')
    monkeypatch.setitem(sys.modules, "countersign.hermes", None)
    assert "The approval plugin failed" in hermes.call(*WRITE)
    assert os.listdir() == []


@pytest.fixture
def later_hermes(hermes, monkeypatch):
    """A stand-in for the plugin interface of the releases after 0.19, which are not published."""
    monkeypatch.setenv("COUNTERSIGN_CONTEXT", "chat")
    registered = {}
    register = registered.__setitem__
    countersign_hermes.register(SimpleNamespace(register_hook=register, register_approval_transport=register))
    return registered


def prompt(command):
    return SimpleNamespace(command=command, description="risky", timeout_seconds=300, respond=lambda choice: choice)


def test_as_a_transport_it_asks_only_about_what_is_not_yet_permitted(later_hermes, broker):
    call = {"tool_name": "terminal", "args": {"command": "touch ran.txt"}, "tool_call_id": "c1"}
    block = in_background(later_hermes["pre_tool_call"], **call)
    broker.approve()
    assert block() is None
    assert later_hermes["countersign"](prompt("touch ran.txt")) == "once"
    assert len(broker.requests()) == 1

    later_hermes["post_tool_call"](**call, status="ok")
    for vote, expected in [(broker.approve, "once"), (broker.deny, "deny")]:
        choice = in_background(later_hermes["countersign"], prompt("touch ran.txt"))
        assert vote().tool == "hermes.approval"
        assert choice() == expected


def test_a_hook_with_a_time_limit_leaves_its_request_open(hermes, later_hermes, broker):
    config = hermes.home / "config.yaml"
    config.write_text(config.read_text().replace("hook_callback_timeout: 600", "hook_callback_timeout: 5"))
    call = {"tool_name": WRITE[0], "args": WRITE[1], "session_id": "s1"}
    # This limit leaves a slow broker only two seconds for each answer.
    eventually("a request to rejoin", lambda: "rejoins" in later_hermes["pre_tool_call"](**call)["message"])
    broker.approve()
    hermes.configure()
    assert later_hermes["pre_tool_call"](**call) is None
