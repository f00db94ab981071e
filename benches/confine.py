#!/usr/bin/env python3
"""What confinement adds to a command, beside what bare bubblewrap adds, in alternating runs."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

from hook import WARM_UP_ROUNDS, make_repository, timed
from local_broker import BINARY, ROOT, serving

COMMAND = ["bash", "-c", "sh nothing.sh"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--files", type=int, default=10_000, help="in the repository")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as home, serving('preset = "confined"') as env:
        project = Path(home, "shop")
        make_repository(project, options.files)
        (project / "nothing.sh").touch()
        os.chdir(project)
        env["HOME"] = home
        call = {"session_id": "bench", "cwd": str(project), "hook_event_name": "BeforeTool"}
        payload = json.dumps(call | {"tool_name": "run_shell_command", "tool_input": {"command": COMMAND[-1]}})
        answer = subprocess.check_output([BINARY, "hook", "gemini", "--confine"], input=payload.encode(), env=env)
        confined = shlex.split(json.loads(answer)["hookSpecificOutput"]["tool_input"]["command"].split("; ", 1)[1])
        mounts = ["--ro-bind", "/", "/", "--bind", str(project), str(project), "--proc", "/proc", "--dev", "/dev"]
        processes = {
            "The command alone": COMMAND,
            "Under bare bubblewrap": ["bwrap", "--unshare-all", "--die-with-parent", *mounts, *COMMAND],
            "Confined": confined,
        }
        rounds = range(WARM_UP_ROUNDS + options.rounds)
        times = [[timed(command, b"", env) for command in processes.values()] for _ in rounds]
        os.chdir(ROOT)
    alone, bare, _ = medians = [statistics.median(each) for each in zip(*times[WARM_UP_ROUNDS:], strict=True)]
    print("| Process | p50 ms | What it adds, against bubblewrap |\n| --- | --- | --- |")
    for name, median in zip(processes, medians, strict=True):
        print(f"| {name} | {median:.1f} | {(median - alone) / (bare - alone):.2f} |")


if __name__ == "__main__":
    main()
