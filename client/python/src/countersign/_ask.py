"""The circumstances of asking."""

import os
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypedDict

from . import v1
from ._action import Action
from ._config import is_on, variable
from ._errors import ConfigError
from ._refusal import uncheckable

Context = Literal["cli", "chat", "cron", "headless"]

_CONTEXTS = {"cli": v1.CONTEXT_CLI, "chat": v1.CONTEXT_CHAT, "cron": v1.CONTEXT_CRON, "headless": v1.CONTEXT_HEADLESS}
# Longer than any policy lets a request live, and short enough for the wire.
_TIMEOUT_MAX = 365 * 24 * 3600.0


class Options(TypedDict, total=False):
    """The keywords of `gate`. Times are in seconds."""

    session: str
    """The conversation or job, by default `$COUNTERSIGN_SESSION`. Asking again in it rejoins an open request."""
    context: Context
    """Whether anyone is there to wait for: by default `$COUNTERSIGN_CONTEXT`, else `headless`."""
    reason: str
    """Why, for the person who decides."""
    key: str
    """The same key names the same request, so people permit an action under it once at most."""
    reply_to: str
    """The chat that the asking came from, such as `slack:C0OPS/1712.0001`. By default `$COUNTERSIGN_REPLY_TO`."""
    wishes_bypass: bool
    """The agent's own approvals switch is off, as `$COUNTERSIGN_YOLO` also says. Counts only where policy lets it."""
    read_only_hint: bool
    """The tool says that it changes nothing. Counts only for the tools in policy's `trust_read_only`."""
    accept_edits: bool
    """Lets people correct the arguments. It promises to act on the permit's `args`, and not on those asked for."""
    metadata: Mapping[str, str]
    """Your own data, which comes back with the request and in webhooks. It is not masked."""
    timeout: float | None
    """The request expires after this long, if policy does not end it sooner."""
    patience: float | None
    """The call stops waiting after this long, and leaves the request open. Zero does not wait."""
    reach_within: float | None
    """How long to try for a first answer. After that, the call rides out any outage until the request's deadline."""
    on_pending: Callable[[v1.Request], object]
    """Called when the call starts to wait for people."""
    cancelled: Callable[[], bool]
    """Polled while the call waits, such as `threading.Event().is_set`. True withdraws the request."""


@dataclass(frozen=True)
class Ask:
    action: Action
    session: str = ""
    context: str = ""
    reason: str = ""
    key: str = ""
    reply_to: str = ""
    wishes_bypass: bool = False
    read_only_hint: bool = False
    accept_edits: bool = False
    metadata: Mapping[str, str] | None = None
    timeout: float | None = None
    patience: float | None = None
    reach_within: float | None = None
    on_pending: Callable[[v1.Request], object] = lambda request: None
    cancelled: Callable[[], bool] | None = None

    def to_wire(self) -> v1.SubmitRequest:
        context = (self.context or variable("COUNTERSIGN_CONTEXT") or "headless").lower()
        if context not in _CONTEXTS:
            raise ConfigError(f"the context must be one of {', '.join(_CONTEXTS)}, not {context!r}")
        try:
            return v1.SubmitRequest(
                action=self.action.to_wire(),
                session=self.session or variable("COUNTERSIGN_SESSION"),
                context=_CONTEXTS[context],
                idempotency_key=self.key or _new_key(),
                reason=self.reason,
                timeout=None if self.timeout is None else duration(self.timeout),
                reply_to=self.reply_to or variable("COUNTERSIGN_REPLY_TO"),
                read_only_hint=self.read_only_hint,
                wishes_bypass=self.wishes_bypass or is_on(variable("COUNTERSIGN_YOLO")),
                accepts_edits=self.accept_edits,
                wants_receipt=True,
                metadata=self.metadata,
            )
        except UnicodeError as error:
            raise uncheckable("it comes with text that is not valid Unicode") from error


def duration(seconds: float) -> timedelta:
    # To the broker, zero is no timeout at all.
    return timedelta(seconds=min(max(0.001, seconds), _TIMEOUT_MAX))


def _new_key() -> str:
    """A version 7 UUID, which is the cheapest key for the broker to store."""
    raw = bytearray((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10))
    raw[6], raw[8] = 0x70 | raw[6] & 0x0F, 0x80 | raw[8] & 0x3F
    return str(uuid.UUID(bytes=bytes(raw)))
