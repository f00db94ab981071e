"""Following events over NATS or `Watch`."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Self

import grpc

from . import v1
from ._bus import Bus, Nats
from ._connection import Connection, log
from ._errors import Error, Rejected, Unreachable
from ._waiting import AsyncWaiter, Waiter, finish

# Three of the broker's heartbeats.
_SILENCE_MAX = 15.0
# How long the bus may bring nothing new before the broker is asked whether it is only the bus.
_BUS_SILENCE_MAX = 2.0
_RETRY_AFTER = 0.25


@dataclass(frozen=True)
class Reset:
    """Events were missed for good, through a restore or retention. List what you need again."""


class _Watch:
    """One stream. gRPC can only block on it, so each read has a thread."""

    def __init__(self, connection: Connection, after: v1.Cursor) -> None:
        self._replies, self._why_ended = connection.stream(v1.WatchRequest(after=after), v1.WatchResponse)
        # Kept across calls, so that a wait that is cancelled loses no batch.
        self._reading: Future[v1.WatchResponse | None] | None = None

    async def next(self, waiter: Waiter) -> v1.WatchResponse:
        if self._reading is None:
            self._reading = Future()
            threading.Thread(target=self._read, args=[self._reading], name="countersign-watch", daemon=True).start()
        await waiter.wait(_SILENCE_MAX, self._reading)
        batch = self._reading.result() if self._reading.done() else None
        self._reading = None
        if batch is None:
            self.close()
            raise self._why_ended()
        return batch

    def _read(self, reading: Future[v1.WatchResponse | None]) -> None:
        try:
            reading.set_result(next(self._replies, None))
        except grpc.RpcError:
            reading.set_result(None)

    def close(self) -> None:
        self._replies.cancel()


class _Follower:
    def __init__(
        self, connection: Connection, me: v1.WhoAmIResponse, after: v1.Cursor | None, nats: Nats | None
    ) -> None:
        self._connection = connection
        self._bus = Bus(nats, me) if nats else None
        # When to stop listening to the bus and call the broker.
        self._call_at = time.monotonic()
        # The bus carries every agent's events, and an agent is shown only its own.
        self._agent = me.name if me.role in (v1.ROLE_AGENT, v1.ROLE_CRON) else None
        # Of the last batch taken. `None` after a reset.
        self._cursor: v1.Cursor | None = after or me.cursor
        self._ready: deque[v1.Event | Reset] = deque()
        self._watch: _Watch | None = None
        self._is_closed = False

    def close(self) -> None:
        """Ends the iteration. It may be called from another thread or task."""
        self._is_closed = True
        if watch := self._watch:
            watch.close()
        if self._bus:
            self._bus.close()

    async def _next(self, waiter: Waiter) -> v1.Event | Reset | None:
        while not self._is_closed:
            if self._ready:
                return self._ready.popleft()
            try:
                await self._fetch(waiter)
            except Error as error:
                self._watch = None
                if isinstance(error, Rejected) and error.reason == "cursor_lost":
                    self._cursor = None
                elif isinstance(error, Unreachable):
                    log.debug("following goes on when the broker is back: %s", error)
                    await waiter.wait(_RETRY_AFTER)
                else:
                    raise
        return None

    async def _fetch(self, waiter: Waiter) -> None:
        if self._cursor is None:
            self._cursor = (await self._connection.call(waiter, v1.WhoAmIRequest(), v1.WhoAmIResponse)).cursor
            self._ready.append(Reset())
        elif self._bus:
            await self._listen(self._bus, self._cursor, waiter)
        else:
            self._watch = self._watch or _Watch(self._connection, self._cursor)
            batch = await self._watch.next(waiter)
            self._take(batch.events, batch.cursor)

    async def _listen(self, bus: Bus, cursor: v1.Cursor, waiter: Waiter) -> None:
        event = await bus.next(waiter, self._call_at - time.monotonic())
        if event and event.cursor.epoch == cursor.epoch and event.cursor.sequence <= cursor.sequence + 1:
            if event.cursor.sequence > cursor.sequence:
                self._take([event], event.cursor)
        elif not self._is_closed:
            # Silence, a gap, a new epoch, or an event newer than this SDK: the broker has the truth.
            listing = v1.ListEventsRequest(after=cursor, page_size=1000)
            page = await self._connection.call(waiter, listing, v1.ListEventsResponse)
            self._take(page.events, page.cursor, listen_for=0 if page.more else _BUS_SILENCE_MAX)

    def _take(self, events: Iterable[v1.Event], cursor: v1.Cursor, listen_for: float = _BUS_SILENCE_MAX) -> None:
        self._ready.extend(event for event in events if self._agent in (None, event.agent))
        self._cursor, self._call_at = cursor, time.monotonic() + listen_for


class Follower(_Follower):
    """Yields each event once and in order. It waits through outages, and raises if the token is rejected."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> v1.Event | Reset:
        update = finish(self._next(Waiter()))
        if update is None:
            raise StopIteration
        return update

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncFollower(_Follower):
    """As `Follower`, for asyncio. A wait for the next event is safe to cancel."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> v1.Event | Reset:
        update = await self._next(AsyncWaiter())
        if update is None:
            raise StopAsyncIteration
        return update

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
