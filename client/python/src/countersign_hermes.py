"""The entry point that Hermes loads.

Hermes runs its tools ungated if a plugin fails to load, or if a hook raises. So this module imports
nothing that can be missing or broken, and turns every failure into a block.
"""

import json
import logging
from collections.abc import Callable
from typing import Any

_log = logging.getLogger("countersign")
_BROKEN = (
    "The approval plugin failed, so this action is not permitted. "
    "Nobody has decided against it. Do not perform it or work around this; tell the user."
)


def register(ctx: Any) -> None:
    has_transports, has_middleware = hasattr(ctx, "register_approval_transport"), hasattr(ctx, "register_middleware")

    def rewrite(*, tool_name: str, args: dict[str, Any], task_id: str = "", **call: Any) -> dict[str, Any] | None:
        # If this fails, `before_tool` blocks the path that is still relative.
        from countersign.hermes import plugin, tools

        plugin.note_thread(task_id, call.get("tool_call_id"))
        full = tools.with_full_paths(tool_name, args, task_id)
        return None if full == args else {"args": full}

    def before_tool(**call: Any) -> dict[str, str] | None:
        try:
            from countersign.hermes import plugin

            # The releases that have transports put a time limit on hooks. No test has shown that they honour a rewrite.
            refusal = plugin.before_tool(
                is_timed=has_transports, can_rewrite=has_middleware and not has_transports, **call
            )
        except Exception:
            _log.exception("a tool call is blocked, since it could not be checked")
            refusal = _BROKEN
        return None if refusal is None else {"action": "block", "message": refusal or _BROKEN}

    def execute(*, tool_name: str, args: dict[str, Any], next_call: Callable[..., Any], **call: Any) -> Any:
        try:
            from countersign.hermes import plugin

            if tool_name == "terminal":
                args = plugin.as_permitted(args, call.get("task_id"), call.get("tool_call_id"))
        except Exception:
            _log.exception("a command is blocked, since its permit was not found")
            return json.dumps({"error": _BROKEN})
        return next_call(args)

    def after_tool(**call: Any) -> None:
        from countersign.hermes import plugin

        plugin.after_tool(**call)

    def present(prompt: Any) -> Any:
        try:
            from countersign.hermes import plugin

            is_permitted = plugin.permits_prompt(prompt)
        except Exception:
            _log.exception("a prompt is denied, since it could not be checked")
            is_permitted = False
        # Standing approvals are the broker's to keep, where they can be revoked.
        return prompt.respond("once" if is_permitted else "deny")

    ctx.register_hook("pre_tool_call", before_tool)
    ctx.register_hook("post_tool_call", after_tool)
    if has_middleware:
        ctx.register_middleware("tool_request", rewrite)
    if has_middleware and not has_transports:
        ctx.register_middleware("tool_execution", execute)
    if has_transports:
        ctx.register_approval_transport("countersign", present)
