"""What the plugin does before and after each tool call."""

import json
import sys
import threading
from dataclasses import dataclass
from typing import Any, cast

from .. import Action, Context, Options, Permit, Refusal, gate, v1
from .._refusal import uncheckable
from .._tools import for_the_model
from . import host, sandbox, tools

_RUNNING_MAX = 256


@dataclass(frozen=True)
class _Running:
    call: tuple[str, str, str]
    hermes_session: str
    command: object
    # What must run in the command's place.
    rewritten: object
    permit: Permit


# Permitted calls that have not ended. Hermes does not tell of every end, so the oldest are dropped.
_running: list[_Running] = []
# The thread that each call came on. Hermes marks that one as stopped, and may run a hook on another.
_threads: dict[tuple[str, str], int] = {}
_lock = threading.Lock()


def note_thread(task_id: str | None, tool_call_id: str | None) -> None:
    with _lock:
        _threads[task_id or "", tool_call_id or ""] = threading.get_ident()
        if len(_threads) > _RUNNING_MAX:
            del _threads[next(iter(_threads))]


def before_tool(
    *,
    is_timed: bool,
    can_rewrite: bool,
    tool_name: str,
    args: dict[str, Any],
    task_id: str | None = None,
    session_id: str | None = None,
    tool_call_id: str | None = None,
    **_: object,
) -> str | None:
    """Returns what to tell the model, or `None` if the tool may run."""
    task_id, session_id = task_id or "", session_id or ""
    command = args.get("command") if tool_name == "terminal" else None
    program = sandbox.program() if can_rewrite and isinstance(command, str) and host.runs_commands_here() else None
    leaving = sandbox.leaving(str(command)) if program else None
    args = {**args, "command": leaving} if leaving else args
    with _lock:
        thread = _threads.pop((task_id, tool_call_id or ""), None)
    try:
        action = tools.action_of(tool_name, args, task_id)
        if program:
            sandbox.offer(action, program, is_declined=bool(leaving))
        options = _options(session_id, task_id, thread)
        options["patience"] = host.hook_patience() if is_timed else None
        permit = gate(action, **options)
        now = tools.action_of(tool_name, args, task_id)
        if (now.cwd, now.args) != (action.cwd, action.args):
            permit.report(False, detail="not run: its directory or files changed while it waited")
            raise uncheckable("its directory or files changed while it waited; call it again")
    except Refusal as refusal:
        return for_the_model(refusal)
    if program and permit.request.HasField("confinement"):
        # Hermes would see only the rewritten command.
        if host.forbids(str(command)):
            return "Hermes's own settings forbid this command. Do not retry it or work around this."
        args = {**args, "command": sandbox.confined(program, permit.request.confinement, str(command))}
    # Where policy only observes, Hermes asks whatever it would have asked.
    if not permit.request.observed:
        host.skip_own_prompt(tool_name, args)
    with _lock:
        call = (task_id, tool_call_id or "", tool_name)
        _running.append(_Running(call, host.session_key(), command, args.get("command"), permit))
        del _running[:-_RUNNING_MAX]
    return None


def as_permitted(args: dict[str, Any], task_id: str | None, tool_call_id: str | None) -> dict[str, Any]:
    """A `terminal` call's arguments as it must run. Raises if it has no permit, which might have named a sandbox."""
    with _lock:
        call = (task_id or "", tool_call_id or "", "terminal")
        permitted = next(
            each
            for each in reversed(_running)
            if each.call == call and args.get("command") in (each.command, each.rewritten)
        )
    return {**args, "command": permitted.rewritten}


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
        own = (
            each for each in _running if each.hermes_session == host.session_key() and not each.permit.request.observed
        )
        if any(prompt.command in (each.command, each.rewritten) for each in own):
            return True
    # Hermes has redacted the command, so policy must not read it as what would run.
    action = Action("hermes.approval", {"command": prompt.command, "description": prompt.description})
    options = _options("", "", None)
    options["timeout"] = prompt.timeout_seconds
    try:
        # A policy that only observes approves nothing.
        return not gate(action, **options).request.observed
    except Refusal:
        return False


def _options(session_id: str, task_id: str, thread: int | None) -> Options:
    context = host.context(session_id)

    def announce(request: v1.Request) -> None:
        if context == "cli":
            print(f"countersign: waiting for `countersign approve {request.id}`: {request.summary}", file=sys.stderr)

    return {
        "session": host.session(session_id, task_id),
        "context": cast(Context, context),
        "reply_to": host.reply_to(context),
        "wishes_bypass": host.wishes_bypass(),
        "cancelled": lambda: host.is_interrupted(thread),
        "on_pending": announce,
    }


def _exit_code(result: object) -> int | None:
    try:
        return int(json.loads(str(result))["exit_code"])
    except (ValueError, LookupError, TypeError):
        return None
