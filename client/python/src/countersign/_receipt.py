"""A broker's signed statement that it permitted one action."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import ConfigError, InvalidReceipt
from ._hash import action_hash

_BYTES_MAX = 64 << 10


@dataclass(frozen=True)
class Receipt:
    """Times are in seconds since 1970."""

    id: str
    """No two permissions share it. Refuse one that you have seen before."""
    agent: str
    issued: int
    expires: int
    site: str
    tool: str
    action_hash: str
    basis: str
    """`approval`, or what allowed it at once: `rule`, `grant`, `mode`, `yolo`, `wish` or `observe`."""
    request: str
    """Empty if rules alone allowed it."""
    voters: list[str]
    rules: list[str]


def verify(receipt: str, tool: str, args: Mapping[str, object] | str, keys: Mapping[str, Any] | str) -> Receipt:
    """Checks that a broker with one of `keys` permitted this tool with these arguments, or raises `InvalidReceipt`.

    `keys` is what `/.well-known/jwks.json` holds. No broker is needed, so this cannot know whether
    the receipt was used before.
    """
    claims = _claims(receipt, _by_id(keys))
    if claims["action_hash"] != action_hash(tool, args):
        raise InvalidReceipt("the receipt is for another tool or other arguments", "other_action")
    named = {name: claims[name] for name in ("site", "tool", "action_hash", "basis", "request", "voters", "rules")}
    return Receipt(id=claims["jti"], agent=claims["sub"], issued=claims["iat"], expires=claims["exp"], **named)


def _by_id(keys: Mapping[str, Any] | str) -> dict[str, Any]:
    try:
        listed = (json.loads(keys.lstrip("\ufeff")) if isinstance(keys, str) else keys)["keys"]
        return {key["kid"]: key for key in listed if key.get("crv") == "Ed25519"}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ConfigError("the keys are not what /.well-known/jwks.json holds") from None


def _claims(receipt: object, keys: dict[str, Any]) -> dict[str, Any]:
    # It is slow to import, and most programs only ask.
    import jwt

    if not isinstance(receipt, str) or not receipt.isascii() or len(receipt := receipt.strip()) > _BYTES_MAX:
        raise InvalidReceipt("this is not a receipt")
    try:
        header = jwt.get_unverified_header(receipt)
        if header.get("alg") != "EdDSA":
            raise InvalidReceipt("this is not a receipt")
        if (key := keys.get(header.get("kid", ""))) is None:
            raise InvalidReceipt("the receipt's key is not among the keys; fetch them again", "unknown_key")
        # The broker's clock may be ahead of this one.
        return jwt.decode(
            receipt, jwt.PyJWK(key), ["EdDSA"], {"require": ["exp"], "verify_iat": False}, issuer="countersign"
        )
    except jwt.InvalidSignatureError:
        raise InvalidReceipt("the receipt's signature is wrong", "bad_signature") from None
    except jwt.ExpiredSignatureError:
        raise InvalidReceipt("the receipt has expired", "expired") from None
    except jwt.PyJWTError:
        raise InvalidReceipt("this is not a receipt") from None
