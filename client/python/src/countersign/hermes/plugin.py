"""What the plugin does before and after each tool call."""

import json
import sys
import threading
from dataclasses import dataclass
from typing import Any, cast

from .. import Action, Context, Options, Permit, Refusal, gate, v1
from .._refusal import uncheckable
from .._tools import for_the_model
from . import host, tools

_RUNNING_MAX = 256


@dataclass(frozen=True)
class _Running:
    call: tuple[str, str, str]
    hermes_session: str
    command: object
    permit: Permit


# Permitted calls that have not ended. Hermes does not tell of every end, so the oldest are dropped.
_running: list[_Running] = []
_lock = threading.Lock()


def before_tool(
    *,
    is_timed: bool,
    tool_name: str,
    args: dict[str, Any],
    task_id: str | None = None,
    session_id: str | None = None,
    tool_call_id: str | None = None,
    **_: object,
) -> str | None:
    """Returns what to tell the model, or `None` if the tool may run."""
    task_id, session_id = task_id or "", session_id or ""
    try:
        action = tools.action_of(tool_name, args, task_id)
        options = _options(session_id, task_id)
        options["patience"] = host.hook_patience() if is_timed else None
        permit = gate(action, **options)
        now = tools.action_of(tool_name, args, task_id)
        if (now.cwd, now.args) != (action.cwd, action.args):
            permit.report(False, detail="not run: its directory or files changed while it waited")
            raise uncheckable("its directory or files changed while it waited; call it again")
    except Refusal as refusal:
        return for_the_model(refusal)
    if permit.request.observed:
        # Policy only observes, so Hermes asks whatever it would have asked.
        return None
    host.skip_own_prompt(tool_name, args)
    command = args.get("command") if tool_name == "terminal" else None
    with _lock:
        _running.append(_Running((task_id, tool_call_id or "", tool_name), host.session_key(), command, permit))
        del _running[:-_RUNNING_MAX]
    return None


def after_tool(
    *,
    tool_name: str,
    task_id: str | None = None,
    tool_call_id: str | None = None,
    status: str | None = None,
    result: object = None,
    **_: object,
) -> None:
    with _lock:
        ended = next((each for each in _running if each.call == (task_id or "", tool_call_id or "", tool_name)), None)
        if ended is None:
            return
        _running.remove(ended)
    exit_code = _exit_code(result) if tool_name == "terminal" else None
    ended.permit.report(status == "ok" and not exit_code, exit_code=exit_code)


def permits_prompt(prompt: Any) -> bool:
    """Answers a prompt that Hermes itself has raised."""
    with _lock:
        if any((each.hermes_session, each.command) == (host.session_key(), prompt.command) for each in _running):
            return True
    # Hermes has redacted the command, so policy must not read it as what would run.
    action = Action("hermes.approval", {"command": prompt.command, "description": prompt.description})
    options = _options("", "")
    options["timeout"] = prompt.timeout_seconds
    try:
        # A policy that only observes approves nothing.
        return not gate(action, **options).request.observed
    except Refusal:
        return False


def _options(session_id: str, task_id: str) -> Options:
    context = host.context(session_id)

    def announce(request: v1.Request) -> None:
        if context == "cli":
            print(f"countersign: waiting for `countersign approve {request.id}`: {request.summary}", file=sys.stderr)

    return {
        "session": host.session(session_id, task_id),
        "context": cast(Context, context),
        "reply_to": host.reply_to(context),
        "wishes_bypass": host.wishes_bypass(),
        "cancelled": host.is_interrupted,
        "on_pending": announce,
    }


def _exit_code(result: object) -> int | None:
    try:
        return int(json.loads(str(result))["exit_code"])
    except (ValueError, LookupError, TypeError):
        return None
