"""The hash of an action. Its canonical form is that of RFC 8785, except that no number is rounded to a double."""

import hashlib
import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ._errors import InvalidReceipt
from ._json import to_json

_DEPTH_MAX = 128


def action_hash(tool: str, args: Mapping[str, object] | str) -> str:
    """SHA-256 of `[tool, args]` in canonical form, in hexadecimal. `args` is a mapping, or a JSON object as text."""
    try:
        text = args.lstrip("\ufeff") if isinstance(args, str) else to_json(args)[0]
        value = json.loads(text, parse_int=_number, parse_float=_number, object_pairs_hook=_object)
        if not isinstance(value, dict):
            raise ValueError("they are not a JSON object")
        return hashlib.sha256(f"[{_canonical(tool, 0)},{_canonical(value, 0)}]".encode()).hexdigest()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidReceipt(f"the arguments cannot be hashed: {error}", "bad_arguments") from error


def _object(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(fields)) < len(fields):
        raise ValueError("they have a duplicate key")
    return dict(sorted(fields, key=lambda field: field[0].encode("utf-16-be")))


def _number(lexeme: str) -> Decimal:
    if not -(2**31) <= int(lexeme.lower().partition("e")[2] or 0) < 2**31:
        raise ValueError("a number's exponent is out of range")
    return Decimal(lexeme)


def _canonical(value: object, depth: int) -> str:
    match value:
        case dict() | list() if depth == _DEPTH_MAX:
            raise ValueError("they are nested too deeply")
        case dict():
            fields = (f"{_canonical(key, 0)}:{_canonical(item, depth + 1)}" for key, item in value.items())
            return f"{{{','.join(fields)}}}"
        case list():
            return f"[{','.join(_canonical(item, depth + 1) for item in value)}]"
        case Decimal():
            return _laid_out(value) if value else "0"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _laid_out(number: Decimal) -> str:
    """Every digit of its exact value, laid out as ECMAScript lays out those of a double."""
    sign, digits = "-" * number.is_signed(), "".join(map(str, number.as_tuple().digits)).rstrip("0")
    point = number.adjusted() + 1
    if 0 < point <= 21:
        return f"{sign}{digits[:point].ljust(point, '0')}.{digits[point:]}".rstrip(".")
    if -6 < point <= 0:
        return f"{sign}0.{'0' * -point}{digits}"
    return f"{sign}{digits[0]}.{digits[1:]}".rstrip(".") + f"e{point - 1:+}"
