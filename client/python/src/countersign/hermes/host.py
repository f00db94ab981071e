"""What Hermes knows about a tool call and does not pass to its hooks.

Hermes's modules move between releases, so each is looked up by name. Where one is missing, the
answer is the stricter one: unattended, and no wish to bypass.
"""

import functools
import importlib
import os
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .._config import is_on, variable

_CRON_RUN = re.compile(r"(cron_.+)_\d{8}_\d{6}")
_HOOK_TIMEOUT_DEFAULT = 30.0
# Those releases also give up on a whole tool call after this long.
_TOOL_DEADLINE = 420.0
# What the SDK may take beyond its patience, and a little more.
_HOOK_MARGIN = 5.0


@functools.cache
def _module(name: str) -> ModuleType | None:
    for full_name in (f"hermes_agent.{name}", name):
        try:
            return importlib.import_module(full_name)
        except ImportError:
            continue
    return None


def _call(module: str, function: str, *args: object) -> Any:
    found = getattr(_module(module), function, None)
    return found(*args) if found else None


def _session_variable(name: str) -> str:
    """A gateway serves many chats at once, and keeps these for each in context variables."""
    value = _call("gateway.session_context", "get_session_env", name)
    return variable(name) if value is None else str(value)


def _setting(section: str, key: str) -> object:
    table = (_call("hermes_cli.config", "load_config") or {}).get(section)
    return table.get(key) if isinstance(table, Mapping) else None


def session(session_id: str, task_id: str) -> str:
    """The runs of a cron job share one, so that a later run finds what an earlier one asked for."""
    name = session_id or _session_variable("HERMES_SESSION_ID") or task_id
    run = _CRON_RUN.fullmatch(name)
    return run[1] if run else name


def session_key() -> str:
    """Hermes's own name for the chat, under which it keeps approvals."""
    return str(_call("tools.approval", "get_current_session_key"))


def context(session_id: str) -> str:
    platform = _session_variable("HERMES_SESSION_PLATFORM")
    # A gateway's first cron job sets this variable for good, so a chat's own platform comes first.
    if _CRON_RUN.fullmatch(session_id) or (is_on(variable("HERMES_CRON_SESSION")) and not platform):
        return "cron"
    if stated := variable("COUNTERSIGN_CONTEXT"):
        return stated
    if platform == "webhook":
        return "headless"
    if platform not in ("", "cli", "local") or is_on(variable("HERMES_GATEWAY_SESSION")):
        return "chat"
    if is_on(variable("HERMES_INTERACTIVE")):
        # `hermes chat -q` sets it even in a crontab.
        return "cli" if os.isatty(0) or os.isatty(2) else "headless"
    # An editor's session.
    return "cli" if _call("tools.approval", "_is_interactive_cli") else "headless"


def reply_to(context: str) -> str:
    """The thread that the turn came from, or where a cron job delivers."""
    prefix = "HERMES_CRON_AUTO_DELIVER" if context == "cron" else "HERMES_SESSION"
    platform, chat, thread = (_session_variable(f"{prefix}_{part}") for part in ("PLATFORM", "CHAT_ID", "THREAD_ID"))
    if not platform or not chat:
        return ""
    return f"{platform.lower()}:{chat}/{thread}" if thread else f"{platform.lower()}:{chat}"


def wishes_bypass() -> bool:
    mode = _setting("approvals", "mode")
    return (
        is_on(variable("HERMES_YOLO_MODE"))
        # YAML reads each of these words as False unless it is quoted.
        or str(mode).strip().lower() in ("off", "false", "no")
        or _call("tools.approval", "is_current_session_yolo_enabled") is True
    )


def hook_patience() -> float:
    """How long a hook may wait, in the releases that end a slow one."""
    limit = _setting("plugins", "hook_callback_timeout")
    seconds = float(limit) if isinstance(limit, int | float) else _HOOK_TIMEOUT_DEFAULT
    return max(0, min(seconds or _TOOL_DEADLINE, _TOOL_DEADLINE) - _HOOK_MARGIN)


def project(task_id: str) -> str:
    """Where Hermes was set to work. Neither a model's `workdir` nor its `cd` moves it."""
    return str(
        variable("COUNTERSIGN_PROJECT")
        or _call("tools.file_tools", "_registered_task_cwd_override", task_id or "default")
        or _call("agent.runtime_cwd", "resolve_agent_cwd")
        or os.getcwd()
    )


def attachments(message: str) -> list[str] | None:
    """The files that Hermes would send for the message's `MEDIA:` tags, or `None` if it cannot be asked."""
    if not re.search("MEDIA:", message, re.IGNORECASE):
        return []
    adapter = getattr(_module("gateway.platforms.base"), "BasePlatformAdapter", None)
    extract, clean = (getattr(adapter, name, None) for name in ("extract_media", "filter_media_delivery_paths"))
    if not extract or not clean:
        return None
    # Hermes strips quotes and spaces from a name once more before it opens the file.
    tagged = extract(message)[0]
    return list(dict.fromkeys(path for path, _is_voice in [*tagged, *clean(tagged)]))


def directory(tool: str, task_id: str) -> str:
    """Where the tool would work: a `cd` in one command lasts for the later ones."""
    if tool == "terminal":
        key = _call("tools.approval", "get_current_session_key", "") or task_id
        if recorded := _call("tools.terminal_tool", "get_session_cwd", key):
            return str(recorded)
    base = _call("tools.file_tools", "_resolve_base_dir", task_id or "default")
    return str(base or os.path.abspath(os.path.expanduser(variable("TERMINAL_CWD"))))


def shell_directory(task_id: str) -> str | None:
    """Where the shell behind the file tools is. Every chat shares that shell, so any chat's `cd` moves it."""
    files = _call("tools.file_tools", "_get_file_ops", task_id or "default")
    cwd = str(getattr(getattr(files, "env", None), "cwd", ""))
    return cwd if cwd.startswith(("/", "~")) else None


def runs_commands_here() -> bool:
    return variable("TERMINAL_ENV") in ("", "local")


def is_interrupted(thread: int | None) -> bool:
    """Whether this thread is stopped, or the one that the call came on."""
    stopped = getattr(_module("tools.interrupt"), "_interrupted_threads", ())
    return thread in stopped or bool(_call("tools.interrupt", "is_interrupted"))


def forbids(command: str) -> bool:
    """Whether Hermes blocks this command outright, by its own list or the user's."""
    is_hardline, _ = _call("tools.approval", "detect_hardline_command", command) or (False, None)
    return bool(is_hardline or _call("tools.approval", "_match_user_deny_rule", command))


def skip_own_prompt(tool: str, args: Mapping[str, Any]) -> None:
    """Marks the pattern that Hermes would ask about as approved in its session. The broker still sees each call."""
    pattern = "execute_code" if tool == "execute_code" else None
    if tool == "terminal" and isinstance(args.get("command"), str):
        _, pattern, _ = _call("tools.approval", "detect_dangerous_command", args["command"]) or (False, None, None)
    if pattern:
        _call("tools.approval", "approve_session", session_key(), pattern)
