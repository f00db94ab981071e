#!/usr/bin/env python3
"""A whole `countersign hook` process for allowed calls, in turn with a bare Python and an earlier release."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from local_broker import BINARY, ROOT, serving

WARM_UP_ROUNDS = 10
FILES_IN_A_FOLDER = 50
CALLS: dict[str, tuple[str, dict[str, str]]] = {
    "`git status --short && ls -la src`": ("Bash", {"command": "git status --short && ls -la src"}),
    "`cargo test`": ("Bash", {"command": "cargo test"}),
    "Read a file": ("Read", {"file_path": "src/0/0.rs"}),
    "Edit a file": ("Edit", {"file_path": "src/0/0.rs", "old_string": "a", "new_string": "b"}),
    "Rewrite a file": ("Write", {"file_path": "src/0/0.rs", "content": "b"}),
    "Search one folder": ("Grep", {"pattern": "main", "path": "src/0"}),
    "Search the repository": ("Grep", {"pattern": "main"}),
}


def make_repository(project: Path, files: int) -> None:
    for number in range(files):
        folder = project / "src" / str(number // FILES_IN_A_FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.rs").touch()
    for arguments in (["init", "--quiet"], ["add", "--all"]):
        subprocess.run(["git", "-C", project, *arguments], check=True)


def timed(command: list[str], payload: bytes, env: dict[str, str]) -> float:
    start = time.perf_counter()
    output = subprocess.run(command, input=payload, stdout=subprocess.PIPE, env=env, check=True).stdout
    milliseconds = (time.perf_counter() - start) * 1000
    if "hook" in command and json.loads(output)["hookSpecificOutput"]["permissionDecision"] != "allow":
        sys.exit(f"the call was not allowed: {output.decode()}")
    return milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--files", type=int, default=500, help="in the repository")
    parser.add_argument("--earlier", type=Path, help="the binary of an earlier release")
    options = parser.parse_args()
    binaries = {"Hook": BINARY} | ({"Earlier": str(options.earlier.resolve())} if options.earlier else {})
    with ExitStack() as stack:
        # Not in the system's temporary folder, which policy treats as scratch space.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "target")))
        make_repository(home / "shop", options.files)
        processes = {}
        for name, binary in binaries.items():
            env = stack.enter_context(serving('preset = "coding"', binary)) | {"HOME": str(home)}
            processes[name] = [binary, "hook", "claude", "--context", "headless"], env
        # The interpreter itself, not a version manager's shim or a virtual environment's link.
        processes["`python -c pass`"] = [os.path.realpath(sys.executable), "-c", "pass"], {}

        others = list(processes)[1:]
        print(f"| Call | p50 ms | p99 ms | {' | '.join(f'{name}, p50 ms | Ratio' for name in others)} |")
        print("| --- " * (3 + 2 * len(others)) + "|")
        for title, (tool, arguments) in CALLS.items():
            call = {"session_id": "bench", "cwd": str(home / "shop"), "tool_name": tool, "tool_input": arguments}
            payload = json.dumps({"hook_event_name": "PreToolUse", **call}).encode()
            rounds = range(WARM_UP_ROUNDS + options.rounds)
            times = [[timed(command, payload, env) for command, env in processes.values()] for _ in rounds]
            own, *beside = zip(*times[WARM_UP_ROUNDS:], strict=True)
            p50, p99 = statistics.median(own), statistics.quantiles(own, n=100, method="inclusive")[98]
            ratios = (f"{median:.1f} | {p50 / median:.2f}" for median in map(statistics.median, beside))
            print(f"| {title} | {p50:.1f} | {p99:.1f} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    main()
