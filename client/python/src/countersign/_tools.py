"""What the gates of agents share: a tool call goes in, and words for the model come out."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ._action import Action
from ._ask import Options
from ._connection import log
from ._refusal import Refusal, uncheckable

Actions = Mapping[str, Callable[[dict[str, Any]], Action]]
"""For a tool's name, what makes an action of its arguments."""


def action_of(actions: Actions | None, tool: str, args: dict[str, Any] | str) -> Action:
    if not actions or tool not in actions:
        return Action(tool, args)
    try:
        return actions[tool](json.loads(args) if isinstance(args, str) else args)
    except (LookupError, TypeError, ValueError) as error:
        # The framework has not validated the model's arguments yet.
        raise uncheckable(f"its arguments do not fit the tool ({type(error).__name__}: {error})") from error


def accepting_edits(actions: Actions | None, tool: str, options: Options) -> Options:
    """Edits of what `actions` makes cannot be turned back into the tool's arguments."""
    return {**options, "accept_edits": options.get("accept_edits", True) and tool not in (actions or ())}


def for_the_model(refusal: Refusal) -> str:
    """A gate's caller never sees the refusal, so what went wrong is logged for the operator."""
    if refusal.error:
        log.warning("a tool call is blocked: %s", refusal.error)
    return str(refusal)
