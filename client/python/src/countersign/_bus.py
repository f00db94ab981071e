"""Listening to events on NATS, which needs the extra `nats`."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from typing import Any

from google.protobuf import json_format

from . import v1
from ._connection import log
from ._errors import ConfigError
from ._waiting import Waiter

Nats = str | Mapping[str, Any]
"""A server's URL, several with commas between, or the keywords of `nats.connect`."""

# Past this many the oldest are dropped, and the follower gets them from the broker.
_UNREAD_MAX = 10_000
# The library's own timings would leave a client on a hung server for minutes.
_TIMINGS = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.5, "ping_interval": 2}


class Bus:
    """One subscription. The library is for asyncio alone, so it has a thread and an event loop to itself."""

    def __init__(self, nats: Nats, me: v1.WhoAmIResponse) -> None:
        try:
            from nats.aio.client import Client
        except ImportError:
            raise ConfigError("following over NATS needs `pip install 'countersign-sdk[nats]'`") from None
        stated = {"servers": [url.strip() for url in nats.split(",")]} if isinstance(nats, str) else nats
        self._options = {"name": f"countersign {me.name}", "error_cb": _log_error, **_TIMINGS, **stated}
        self._subject = f"countersign.{me.namespace}.events.>"
        self._unread: deque[bytes] = deque(maxlen=_UNREAD_MAX)
        self._arrival: Future[None] = Future()
        self._closing: Future[None] = Future()
        self._failure: ConfigError | None = None
        threading.Thread(target=asyncio.run, args=[self._run(Client())], name="countersign-nats", daemon=True).start()

    async def next(self, waiter: Waiter, seconds: float) -> v1.Event | None:
        """`None` after `seconds` of silence, and for a message that this SDK cannot read."""
        self._arrival = Future()
        if not (self._unread or self._failure or self._closing.done()):
            await waiter.wait(seconds, self._arrival)
        if self._failure:
            raise self._failure
        with contextlib.suppress(json_format.ParseError, UnicodeError):
            if self._unread:
                return json_format.Parse(self._unread.popleft(), v1.Event())
        return None

    def close(self) -> None:
        _settle(self._closing)
        _settle(self._arrival)

    async def _run(self, client: Any) -> None:
        listening = asyncio.create_task(self._listen(client))
        await asyncio.wrap_future(self._closing)
        listening.cancel()
        with contextlib.suppress(Exception):
            await client.close()

    async def _listen(self, client: Any) -> None:
        async def receive(message: Any) -> None:
            self._unread.append(message.data)
            _settle(self._arrival)

        try:
            # It keeps trying for as long as it lives, so only bad settings fail.
            await client.connect(**self._options)
            await client.subscribe(self._subject, cb=receive)
        except Exception as error:
            self._failure = ConfigError(f"cannot follow over NATS: {error}")
            self.close()


async def _log_error(error: Exception) -> None:
    log.debug("following goes on without NATS: %s", error)


def _settle(future: Future[None]) -> None:
    with contextlib.suppress(InvalidStateError):
        future.set_result(None)
