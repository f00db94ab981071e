"""Arguments as JSON, with no number rounded."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
import uuid
from collections.abc import Mapping


def to_json(args: Mapping[str, object]) -> tuple[str, bool]:
    """Also says whether there was a decimal.

    One becomes a number, digit for digit. `json` can only write it as text, so its quotes are taken off.
    """
    mark = uuid.uuid4().hex

    def plain(value: object) -> object:
        return f"{mark}{value}{mark}" if isinstance(value, decimal.Decimal) and value.is_finite() else _plain(value)

    marked = json.dumps(args, ensure_ascii=False, allow_nan=False, default=plain)
    return marked.replace(f'"{mark}', "").replace(f'{mark}"', ""), mark in marked


def _plain(value: object) -> object:
    """Only what loses nothing: a `repr` could hide the part that a person would object to."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"one is a {type(value).__name__}")
