"""For testing gated code against a real broker. Installing the SDK gives pytest the fixture `countersign_broker`."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import pytest

from . import v1
from ._client import Client
from ._errors import ConfigError

__all__ = ["Broker", "countersign_broker", "countersign_policy"]

_POLL_EVERY = 0.02


class Broker:
    """A broker in a temporary folder and on loopback. It is `$COUNTERSIGN_BIN`, or `countersign` on the PATH."""

    def __init__(self, policy: str | Path = "") -> None:
        """`policy` is TOML, or the path of a file. Without one, every tool of your own asks."""
        self._program = shutil.which(os.environ.get("COUNTERSIGN_BIN") or "countersign") or ""
        if not self._program:
            raise ConfigError("install the program `countersign`, or set COUNTERSIGN_BIN to its path")
        self._folder = tempfile.TemporaryDirectory(prefix="countersign-")
        self.home, self.url = Path(self._folder.name), "http://127.0.0.1:0"
        (self.home / "policy.toml").write_bytes(policy.read_bytes() if isinstance(policy, Path) else policy.encode())
        self.start()
        self.token = (self.home / "agent.token").read_text().strip()
        self.admin = Client(self.url, (self.home / "admin.token").read_text().strip())
        self._people = {"admin": self.admin}
        self._answered: set[str] = set()
        self._closing, self._answerer = threading.Event(), threading.Thread()
        self._answer: Callable[[v1.Request], object] | None = None
        self._failures: list[BaseException] = []

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a program finds this broker, as the agent `local`."""
        return {"COUNTERSIGN_HOME": str(self.home), "COUNTERSIGN_URL": self.url, "COUNTERSIGN_TOKEN": self.token}

    def start(self) -> None:
        """After `stop`, at the same address and with the same requests."""
        command = [self._program, "serve", "--json", "--listen", self.url.removeprefix("http://")]
        with (self.home / "serve.log").open("w") as log:
            self._process = subprocess.Popen(
                command, env={"COUNTERSIGN_HOME": str(self.home)}, stdout=subprocess.PIPE, stderr=log
            )
        said = json.loads(self._process.stdout and self._process.stdout.readline() or "{}")
        if "url" not in said:
            self.stop()
            raise ConfigError(f"the broker did not start: {(self.home / 'serve.log').read_text()}")
        self.url = said["url"]

    def stop(self) -> None:
        """To see what your code does without a broker."""
        with self._process:
            self._process.kill()

    def requests(self, *states: "v1.State") -> list[v1.Request]:
        """Oldest first, with their cards. What rules alone allowed leaves no request."""
        found, listing = list[v1.Request](), v1.ListRequestsRequest(states=states)
        while True:
            page = self.admin.call(listing, v1.ListRequestsResponse)
            found += [self.request(request.id) for request in page.requests]
            if not page.next_page_token:
                return found
            listing.page_token = page.next_page_token

    def request(self, id: str) -> v1.Request:
        return self.admin.call(v1.GetRequestRequest(id=id), v1.GetRequestResponse).request

    def next_pending(self, timeout: float = 60) -> v1.Request:
        """The oldest pending request. It waits for one, for code that runs in another thread or process."""
        deadline = time.monotonic() + timeout
        while not (pending := self.requests(v1.STATE_PENDING)):
            if time.monotonic() > deadline:
                raise TimeoutError("no request is pending; is the context `chat` or `cli`?")
            time.sleep(_POLL_EVERY)
        return pending[0]

    def approve(self, request: v1.Request | None = None, *, by: str | None = None) -> v1.Request:
        """As the person `by`, or else as however many people it takes. `request` is by default the next pending."""
        request = self.request(request.id) if request else self.next_pending()
        while voter := by or _next_voter(request):
            request = self._vote(request, voter, decision=v1.DECISION_APPROVE)
            if by:
                break
        return request

    def edit(self, request: v1.Request | None = None, /, *, by: str | None = None, **changes: object) -> v1.Request:
        """Changes arguments, and approves the result."""
        typed = {name: json.dumps(value) if isinstance(value, bool) else str(value) for name, value in changes.items()}
        request = self._vote(request, by, decision=v1.DECISION_APPROVE, edits=typed)
        return request if by else self.approve(request)

    def deny(
        self, request: v1.Request | None = None, reason: str = "", *, by: str | None = None, revise: bool = False
    ) -> v1.Request:
        """With `revise`, it asks for the changes that `reason` states."""
        return self._vote(request, by, decision=v1.DECISION_DENY, reason=reason, revise=revise)

    def on_pending(self, answer: Callable[[v1.Request], object]) -> None:
        """From now on, calls `answer` in a thread for each request that waits, so the test can call code that blocks.

        If it raises, the request is withdrawn, and `close` raises the same.
        """
        self._answer = answer
        if not self._answerer.is_alive():
            self._answerer = threading.Thread(target=self._answer_all, daemon=True)
            self._answerer.start()

    def close(self) -> None:
        self._closing.set()
        if self._answerer.is_alive():
            self._answerer.join()
        for client in self._people.values():
            client.close()
        self.stop()
        self._folder.cleanup()
        if self._failures:
            raise self._failures[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer_all(self) -> None:
        while not self._closing.wait(_POLL_EVERY):
            is_up = self._process.poll() is None
            for request in self.requests(v1.STATE_PENDING) if is_up else ():
                try:
                    if self._answer and request.id not in self._answered:
                        self._answered.add(request.id)
                        self._answer(request)
                except BaseException as error:
                    self._failures.append(error)
                    self.admin.call(v1.CancelRequest(id=request.id), v1.CancelResponse)

    def _vote(self, request: v1.Request | None, person: str | None, **vote: Any) -> v1.Request:
        request = request or self.next_pending()
        person = person or _next_voter(request) or "admin"
        if person not in self._people:
            made = self.admin.call(v1.CreateTokenRequest(name=person, role=v1.ROLE_PERSON), v1.CreateTokenResponse)
            self._people[person] = Client(self.url, made.secret)
        ballot = v1.VoteRequest(id=request.id, edits_seen=len(request.edits), **vote)
        return self._people[person].call(ballot, v1.VoteResponse).request


def _next_voter(request: v1.Request) -> str | None:
    voted = {vote.person for vote in request.votes}
    unmet = [each for each in request.requirements if len(voted.intersection(each.voters)) < each.quorum]
    waited_for = (voter for each in unmet for voter in each.voters if voter not in voted)
    return next(waited_for, None) if request.state == v1.STATE_PENDING else None


@pytest.fixture
def countersign_policy() -> str | Path:
    """Override it to give `countersign_broker` your policy."""
    return ""


@pytest.fixture
def countersign_broker(countersign_policy: str | Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Broker]:
    """A broker for this test alone. Code that makes its client during the test finds this one, and no other."""
    with Broker(countersign_policy) as broker:
        for name in [name for name in os.environ if name.startswith("COUNTERSIGN_") and name != "COUNTERSIGN_BIN"]:
            monkeypatch.delenv(name)
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        yield broker
