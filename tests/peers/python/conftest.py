"""A real broker for each test, and surroundings that hold nothing of the machine's own."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
from countersign import Client, v1

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.environ.get("COUNTERSIGN_BIN", ROOT / "target/debug/countersign")
PATIENCE = 120
POLICY = 'approvers = ["admin"]\n'
QUIET = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}


def eventually(what, look):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def in_background(function, *args, **kwargs):
    """Returns a function that waits for the result."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return lambda: future.result(PATIENCE)


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


class Broker:
    def __init__(self, home, settings, options):
        self.home, self.options = home, options
        home.mkdir(exist_ok=True)
        (home / "policy.toml").write_text(POLICY)
        (home / "countersign.toml").write_text(settings)
        self.url = "http://127.0.0.1:0"
        self.start()
        self.token = (home / "agent.token").read_text().strip()
        self.admin = Client(self.url, (home / "admin.token").read_text().strip())

    def start(self):
        """After the first time, on the same port."""
        log = self.home.with_suffix(".log")
        with log.open("w") as output:
            command = [BINARY, "serve", "--listen", self.url.split("//")[1], *self.options]
            self.process = subprocess.Popen(command, env={"COUNTERSIGN_HOME": self.home}, stdout=output, stderr=output)
        eventually("the broker", lambda: "is listening on" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.url = (self.home / "broker.url").read_text().strip()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def hang(self):
        self.process.send_signal(signal.SIGSTOP)
        # Its other threads go on answering until one of them has taken the signal.
        os.waitpid(self.process.pid, os.WUNTRACED)

    def apply(self, policy):
        self.admin.call(v1.ApplyPolicyRequest(text=policy), v1.ApplyPolicyResponse)

    def requests(self, *states):
        return list(self.admin.call(v1.ListRequestsRequest(states=states), v1.ListRequestsResponse).requests)

    def get(self, id):
        return self.admin.call(v1.GetRequestRequest(id=id), v1.GetRequestResponse).request

    def reaches(self, id, state):
        eventually(v1.State.Name(state), lambda: self.get(id).state == state)

    def tools_allowed_by(self, basis):
        """As the audit trail has them."""
        events = self.admin.call(v1.ListEventsRequest(page_size=1000), v1.ListEventsResponse).events
        return [event.tool for event in events if (event.kind, event.basis) == (v1.EVENT_KIND_ALLOWED, basis)]

    def next_pending(self):
        return self.get(eventually("a pending request", lambda: self.requests(v1.STATE_PENDING))[0].id)

    def approve(self, request=None, edits=None):
        return self._vote(request, decision=v1.DECISION_APPROVE, edits=edits)

    def deny(self, request=None, reason="not today"):
        return self._vote(request, decision=v1.DECISION_DENY, reason=reason)

    def _vote(self, request, **vote):
        request = request or self.next_pending()
        self.admin.call(v1.VoteRequest(id=request.id, **vote), v1.VoteResponse)
        return request


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("COUNTERSIGN_", "XDG_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "TRACEPARENT")):
            monkeypatch.delenv(name)
    for name, value in {**QUIET, "HOME": str(tmp_path / "user")}.items():
        monkeypatch.setenv(name, value)
    for folder in ("user", "workspace"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "workspace")
    return Path.cwd()


@pytest.fixture
def new_broker(workspace, tmp_path):
    started = []

    def start(name, settings="", options=()):
        started.append(Broker(tmp_path / name, settings, options))
        return started[-1]

    yield start
    for broker in started:
        broker.kill()


@pytest.fixture
def broker(new_broker, monkeypatch):
    """The one that the SDK finds by itself, as the agent `local`."""
    broker = new_broker("broker")
    monkeypatch.setenv("COUNTERSIGN_HOME", str(broker.home))
    return broker


@pytest.fixture
def nats(tmp_path):
    command = ["nats-server", "--addr", "127.0.0.1", "--port", "-1", "--http_port", "-1", "--ports_file_dir", tmp_path]
    server = subprocess.Popen([*command, "--jetstream", "--store_dir", tmp_path / "nats"], stderr=subprocess.DEVNULL)
    try:
        ports = json.loads(eventually("NATS", lambda: "".join(file.read_text() for file in tmp_path.glob("*.ports"))))
        yield SimpleNamespace(url=ports["nats"][0], monitor=ports["monitoring"][0], process=server)
    finally:
        server.kill()
        server.wait()
