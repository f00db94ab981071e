"""Hermes's tools, in the terms that policy knows. A call that does not fit keeps its own form."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from .._action import Action
from .._refusal import uncheckable
from . import host

# They change how Hermes watches a command, not what the command does.
_TERMINAL_DISPLAY = ("pty", "notify_on_complete", "watch_patterns", "notify", "heartbeat", "persist_on_release")
# As Hermes's own parser reads them. Each group is a path.
_PATCH_HEADERS = [
    re.compile(r"\*\*\*\s*(?:Update|Add|Delete)\s+File:\s*(.+)"),
    re.compile(r"\*\*\*\s*Move\s+File:\s*(.+?)\s*->\s*(.+)"),
]


def with_full_paths(tool: str, args: Mapping[str, Any], task_id: str) -> dict[str, Any]:
    """Ties each relative path to where the shared shell is now, so that no later `cd` can move it."""

    def full(path: str) -> str:
        if path.startswith(("/", "~")):
            return path
        return str(PurePosixPath(host.shell_directory(task_id) or host.directory(tool, task_id), path))

    return _map_shell_paths(tool, args, full)


def action_of(tool: str, args: Mapping[str, Any], task_id: str) -> Action:
    args, cwd = dict(args), host.directory(tool, task_id)
    _map_shell_paths(tool, args, _require_full)
    if tool == "terminal":
        tool = "shell"
        args = {key: value for key, value in args.items() if key not in _TERMINAL_DISPLAY and value is not None}
        if isinstance(args.get("workdir"), str):
            cwd = args.pop("workdir") or cwd
        cwd = _command_directory(cwd, bool(args.get("background")))
    elif tool == "patch":
        args = _patch(args)
    elif tool == "search_files":
        tool, args = "read_file", {**args, "recursive": True}
    elif tool == "send_message" and "message" in args:
        args = _message(args)
    elif tool.startswith("mcp__"):
        tool = tool.replace("__", ".", 2)
    return Action(tool, args, project=host.project(task_id), cwd=cwd, observes=host.runs_commands_here())


def _command_directory(stated: str, in_background: bool) -> str:
    """Refuses a directory that Hermes might take for another."""
    cwd = stated if in_background else os.path.expanduser(stated)
    # A relative one starts wherever any chat left the shell, and `cd` undoes `..` before it follows a link.
    if not os.path.isabs(cwd) or os.path.realpath(cwd) != os.path.realpath(os.path.normpath(cwd)):
        raise uncheckable("its `workdir` is relative, or has `..` after a link; give the plain, full path")
    # Hermes would run the command in the nearest directory above it.
    if in_background and host.runs_commands_here() and not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
        raise uncheckable("its working directory does not exist, or cannot be entered")
    return cwd


def _require_full(path: str) -> str:
    if not f"{path}/".startswith(("/", "~/")):
        raise uncheckable("a path in it is relative, and another chat's `cd` could move it; give the full path")
    return path


def _map_shell_paths(tool: str, args: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """Changes the paths that Hermes leaves to the shell. Its other tools start from their own session's directory."""
    match tool, args:
        case "read_file" | "search_files", {"path": str(path)}:
            return {**args, "path": change(path)}
        case "search_files", _ if args.get("path") is None:
            return {**args, "path": change(".")}
        case "patch", {"mode": "patch", "patch": str(patch)}:
            return {**args, "patch": "\n".join(_map_header(line, change) for line in patch.split("\n"))}
    return dict(args)


def _map_header(line: str, change: Callable[[str], str]) -> str:
    for header in _PATCH_HEADERS:
        if found := header.match(line):
            for group in range(header.groups, 0, -1):
                line = line[: found.start(group)] + change(found[group].strip()) + line[found.end(group) :]
    return line


def _message(args: dict[str, Any]) -> dict[str, Any]:
    text = args.pop("message")
    args.pop("attachments", None)
    attachments = host.attachments(str(text))
    if attachments is None:
        raise uncheckable("this release of Hermes does not tell which files its `MEDIA:` tags attach")
    return {**args, "text": text, **({"attachments": attachments} if attachments else {})}


def _patch(args: dict[str, Any]) -> dict[str, Any]:
    if args.pop("mode", "replace") == "patch":
        return args
    # Hermes ignores it in this mode, so it must not be what is judged.
    args.pop("patch", None)
    match args:
        case {"path": str(path), "old_string": str(old), "new_string": str(new), **rest}:
            if path == path.strip() and "\n" not in path:
                lines = [f"-{line}" for line in old.split("\n")] + [f"+{line}" for line in new.split("\n")]
                header = ["*** Begin Patch", f"*** Update File: {path}", "@@"]
                return {**rest, "patch": "\n".join([*header, *lines, "*** End Patch", ""])}
    return args
