"""Applying people's edits to a call, and telling the model of them."""

import datetime
import enum
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ._hash import action_hash
from ._permit import AsyncPermit, Permit
from ._refusal import Refusal, RefusalKind


def edited(
    args: Mapping[str, Any], permit: Permit | AsyncPermit, annotations: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """`args` with the permit's edits, each of the type that it replaces. Raises `Refusal` if that changes one."""
    result = dict(args)
    for name, text in {name: text for edit in permit.request.edits for name, text in edit.changes.items()}.items():
        value = json.loads(text, parse_float=Decimal)
        try:
            result[name] = _like(args[name], value, str((annotations or {}).get(name, "")))
            if action_hash("", {name: result[name]}) == action_hash("", {name: value}):
                continue
        except (ArithmeticError, TypeError, ValueError):
            pass
        message = (
            f"A person changed `{name}` to {value}, which this tool cannot take, so it was not run. Tell the user."
        )
        raise Refusal(message, RefusalKind.FAILED, permit.request)
    return result


def _like(before: object, value: Any, annotation: str) -> object:
    if isinstance(before, datetime.date | datetime.time):
        return type(before).fromisoformat(value)
    kind: Any = type(before)
    if kind is int and value != int(value):
        # A model writes 250 where 99.50 would do as well.
        names = re.findall(r"\w+", annotation)
        kind = Decimal if "Decimal" in names else int if "int" in names and "float" not in names else float
    return kind(float(value) if isinstance(before, enum.Enum) and isinstance(value, Decimal) else value)


def tell(result: Any, note: str) -> Any:
    """Puts the note in a text or a dict, or in place of `None`. Any other type has no room for it."""
    if result is None:
        return note
    if type(result) is str:
        return f"{note}\n\n{result}"
    return {**result, "countersign": note} if type(result) is dict else result
