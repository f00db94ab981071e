#!/usr/bin/env python3
"""Replays an agent's tool calls through the real hook and broker, and counts the cards. No call is ever run.

Each line of FILE, which may be gzipped, is one JSON object: `conversation`, `time`, `project`, `cwd`, and `tool_name`
and `tool_input` as Claude Code's hook gets them. A person approves every card, and takes each wider grant on offer.
"""

import argparse
import gzip
import json
import os
import re
import statistics
import subprocess
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from local_broker import BINARY, ROOT, serving

Call = dict[str, Any]
GAP_SECONDS_MAX = 300
ROWS_SHOWN = 25
WEIGHED_EVERY = 10
BUDGET_BYTES = 16 << 30


def read_calls(file: Path, scratch: Path) -> tuple[list[Call], Path]:
    """The calls in order of time, with their projects moved under `scratch`, and the home that they have there."""
    text = (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()).decode("utf-8-sig")
    projects = [Path(json.loads(line)["project"]).parts for line in text.splitlines() if line.strip()]
    tops = Counter(Path(*parts[: 3 if parts[1] in ("home", "Users", "tmp") else 2]) for parts in projects)
    moved = re.sub(rf"(?<![\w.~-])({'|'.join(re.escape(str(top)) for top in tops)})\b", rf"{scratch}\1", text)
    calls = [json.loads(line) for line in moved.splitlines() if line.strip()]
    homes = [top for top, _ in tops.most_common() if top.parts[1] in ("home", "Users")]
    return sorted(calls, key=lambda call: call.get("time") or ""), Path(
        f"{scratch}{homes[0] if homes else '/home/user'}"
    )


def make_file(name: object, scratch: Path) -> None:
    path = Path(os.path.normpath(str(name)))
    is_free = not os.path.lexists(path) and not any(map(os.path.isfile, path.parents))
    if path.is_relative_to(scratch) and ".git" not in path.parts and is_free:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def change_file(name: object, scratch: Path) -> None:
    make_file(name, scratch)
    if (
        (path := Path(os.path.normpath(str(name)))).is_relative_to(scratch)
        and ".git" not in path.parts
        and path.is_file()
    ):
        path.write_text("changed\n")


def lay_out(calls: list[Call], scratch: Path, env: dict[str, str]) -> None:
    """Each project becomes a repository with the files that calls name. One inside another is its worktree."""

    def git(folder: Path, *arguments: str) -> None:
        identity = ["-c", "user.name=replay", "-c", "user.email=replay@example.invalid"]
        subprocess.run(["git", *identity, "-C", folder, *arguments], env=env, check=True, capture_output=True)

    projects = sorted({Path(call["project"]) for call in calls})
    for project in projects:
        if outer := next((above for above in project.parents if above in projects), None):
            git(outer, "worktree", "add", "--detach", str(project))
            continue
        project.mkdir(parents=True, exist_ok=True)
        git(project, "init")
        (project / ".git/info/exclude").write_text(".env\n.env.local\n")
        git(project, "commit", "--allow-empty", "--message", "start")
    first_use: dict[str, str] = {}
    for call in calls:
        if Path(os.path.normpath(call["cwd"])).is_relative_to(scratch):
            Path(call["cwd"]).mkdir(parents=True, exist_ok=True)
        first_use.setdefault(call["tool_input"].get("file_path", ""), call["tool_name"])
    # Longest first, so that a folder which is read does not become a file.
    for name in sorted((name for name, tool in first_use.items() if tool != "Write"), key=len, reverse=True):
        make_file(name, scratch)
    for project in projects:
        git(project, "add", "--all")
        git(project, "commit", "--allow-empty", "--message", "files")


def active_hours(calls: list[Call]) -> float:
    last: dict[object, datetime] = {}
    seconds = 0.0
    for call in (call for call in calls if call.get("time")):
        time = datetime.fromisoformat(call["time"])
        seconds += min((time - last.get(call["conversation"], time)).total_seconds(), GAP_SECONDS_MAX)
        last[call["conversation"]] = time
    return seconds / 3600


def countersign(env: dict[str, str], *arguments: str, fed: str = "") -> Any:
    ended = subprocess.run([BINARY, *arguments], input=fed, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(ended.stdout or "{}")


def is_denied(call: Call, env: dict[str, str]) -> bool:
    payload = {key: call[key] for key in ("cwd", "tool_name", "tool_input")}
    payload |= {"hook_event_name": "PreToolUse", "session_id": f"conversation-{call['conversation']}"}
    env = env | {"CLAUDE_PROJECT_DIR": call["project"]}
    answer = countersign(
        env, "hook", "claude", "--context", "cli", "--wait", "0s", "--confine", fed=json.dumps(payload)
    )
    return bool(answer.get("hookSpecificOutput", {}).get("permissionDecision") == "deny")


def stored_bytes(env: dict[str, str]) -> int:
    """What counts against the agent's budget."""
    url = Path(env["COUNTERSIGN_HOME"], "broker.url").read_text().strip()
    with build_opener(ProxyHandler({})).open(f"{url}/metrics") as metrics:
        (level,) = re.findall(r'resource="stored_bytes".*} (\S+)', metrics.read().decode())
    return round(float(level) * BUDGET_BYTES)


def replay(call: Call, env: dict[str, str]) -> Call:
    """The call with its `outcome`, and with its `card` if it raised one."""
    if not is_denied(call, env):
        return call | {"outcome": "allowed"}
    person = env | {"COUNTERSIGN_TOKEN_FILE": f"{env['COUNTERSIGN_HOME']}/admin.token"}
    pending = countersign(person, "list", "--json")
    if not pending:
        return call | {"outcome": "refused"}
    request = countersign(person, "show", pending[0]["id"], "--json")
    wider = ["--scope", request["scopes"][-1], "--similar"] if request["card"].get("similar") else []
    countersign(person, "approve", request["id"], *wider, "--json")
    if is_denied(call, env):
        raise SystemExit(f"an approved call was not let through: {call}")
    return call | {"outcome": "granted" if wider else "approved", "card": request["card"]}


def topic(call: Call) -> str:
    """The start of the first finding, which names a program, a file or a tool."""
    words = re.sub(r"\S*/\S*", "PATH", (call["card"]["findings"] or [call["tool_name"]])[0]).split()
    return " ".join(words[:4]).rstrip(":").replace("|", "\\|")


def report(outcomes: list[Call], hours: float) -> None:
    counts = Counter(call["outcome"] for call in outcomes)
    cards = counts["granted"] + counts["approved"]
    print(f"{len(outcomes)} calls, {counts['refused']} refused, {cards} cards, {counts['granted']} with a wider grant.")
    print(f"{cards / hours:.2f} cards an active hour, over {hours:.1f} hours." if hours else "The calls have no times.")
    if sizes := [call["bytes"] for call in outcomes if "bytes" in call]:
        print(f"An allowed call's record has {statistics.median(sizes):.0f} bytes at the median, of {len(sizes)}.")
    print("\n| What still asks | Cards |\n| --- | --- |")
    for name, count in Counter(topic(call) for call in outcomes if "card" in call).most_common(ROWS_SHOWN):
        print(f"| {name} | {count} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--preset", default="coding")
    parser.add_argument("--policy", type=Path, help="in place of a preset")
    parser.add_argument("--outcomes", type=Path, help="write each call here, with its outcome and its card")
    options = parser.parse_args()
    policy = options.policy.read_text() if options.policy else f'preset = "{options.preset}"'
    # Not in the system's temporary folder, which policy treats as scratch space.
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="replay-", dir=ROOT / "target") as folder, serving(policy) as env:
        scratch = Path(folder).resolve()
        calls, home = read_calls(options.file, scratch)
        home.mkdir(parents=True, exist_ok=True)
        env["HOME"] = str(home)
        lay_out(calls, scratch, env)
        outcomes = []
        for number, call in enumerate(calls):
            before = stored_bytes(env) if number % WEIGHED_EVERY == 0 else None
            outcomes.append(replay(call, env))
            if before is not None and outcomes[-1]["outcome"] == "allowed":
                outcomes[-1]["bytes"] = stored_bytes(env) - before
            if call["tool_name"] in ("Write", "Edit"):
                change_file(call["tool_input"].get("file_path"), scratch)
    if options.outcomes:
        options.outcomes.write_text("".join(json.dumps(call).replace(str(scratch), "") + "\n" for call in outcomes))
    report(outcomes, active_hours(calls))


if __name__ == "__main__":
    main()
