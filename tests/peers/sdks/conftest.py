"""Each SDK in a process of its own, behind a driver that takes one JSON command a line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
# The TypeScript SDK is as npm installed it from its tarball. `workerd` selects the build that has only `fetch`.
TYPESCRIPT = ROOT / "target/peers/sdks/app/driver.ts"
DRIVERS = {
    "rust": [ROOT / "target/debug/examples/sdk-driver"],
    "python": [sys.executable, HERE / "driver.py"],
    "node": ["node", TYPESCRIPT],
    "fetch": ["node", "--conditions=workerd", TYPESCRIPT],
}


class Sdk:
    def __init__(self, name, folder, environment):
        self.name, self.place = name, {"cwd": str(folder), "home": str(folder)}
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **environment}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = subprocess.Popen(DRIVERS[name], cwd=folder, env=environment, **pipes)

    def send(self, op, args='{"amount":250}', tool="refund", **rest):
        print(
            json.dumps({"op": op, "tool": tool, "args": args, **self.place, **rest}),
            file=self.process.stdin,
            flush=True,
        )

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def do(self, op, *args, **rest):
        self.send(op, *args, **rest)
        return self.answer()

    def hold(self, *args, **rest):
        """Asks in a chat, and returns the request's id once the SDK waits."""
        return self.do("gate", *args, context="chat", **rest)["pending"]


@pytest.fixture
def countersign_policy():
    return ROOT / "client/examples/refunds.toml"


@pytest.fixture
def broker(countersign_broker):
    return countersign_broker


@pytest.fixture(params=DRIVERS)
def new_sdk(request, broker, tmp_path):
    started = []

    def start(**environment):
        started.append(Sdk(request.param, tmp_path.resolve(), broker.environment | environment))
        return started[-1]

    yield start
    for sdk in started:
        with sdk.process:
            sdk.process.kill()


@pytest.fixture
def sdk(new_sdk):
    return new_sdk()
