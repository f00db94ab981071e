"""Calls to a broker, or to whichever of several answers."""

import logging
import math
import random
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from ._config import Address, Config, variable
from ._errors import Error, Rejected, Unreachable
from ._waiting import Waiter

Reply = TypeVar("Reply", bound=Message)

log = logging.getLogger("countersign")

_REACH_WITHIN = 5.0
"""How long a call keeps trying unless told otherwise: enough for a broker to restart."""
_READY_WITHIN = 15.0
"""The same, once a broker has said that it is not ready: enough for NATS to elect a leader."""
_SILENCE_MAX = 30.0
_SILENCE_BEFORE_MOVING_ON = 2.0
_CHANNEL_OPTIONS = [
    # A card can be several times the size of its action, once its hidden characters are spelt out.
    ("grpc.max_receive_message_length", 1 << 30),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The token goes to the broker, never to an `http_proxy` that was meant for the web.
    ("grpc.enable_http_proxy", 0),
    # A new channel must not inherit the back-off of the one that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
]


class Connection:
    """Safe to share between threads and event loops. It connects at the first call, and again whenever it must."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._failures = 0
        self._channel: grpc.Channel | None = None
        self._is_closed = False

    def close(self) -> None:
        with self._lock:
            channel, self._channel, self._is_closed = self._channel, None, True
        if channel:
            channel.close()

    async def call(
        self,
        waiter: Waiter,
        request: Message | Callable[[], Message],
        reply: type[Reply],
        deadline: float | None = None,
        *,
        retry: bool = True,
        limit: float = math.inf,
    ) -> Reply:
        """Tries until `deadline` or for the usual time, and never past `limit`, both on the monotonic clock.

        A function makes the request afresh for each try.
        """
        now = time.monotonic()
        if_unready = min(limit, now + _READY_WITHIN if deadline is None else deadline)
        deadline = min(limit, now + (_REACH_WITHIN if retry else _SILENCE_MAX) if deadline is None else deadline)
        has_others = retry and len(self._config.addresses) > 1
        silence_max = _SILENCE_BEFORE_MOVING_ON if has_others else _SILENCE_MAX
        tries = 0
        while True:
            message = request if isinstance(request, Message) else request()
            timeout = min(deadline - time.monotonic(), _held_for(message) + silence_max)
            channel, address = self._current()
            method: Any = channel.unary_unary(_path(message), type(message).SerializeToString, reply.FromString)
            sent = method.future(message, timeout=max(timeout, 0.001), metadata=self._metadata())
            try:
                await waiter.wait(max(timeout, 0) + _SILENCE_MAX, sent)
            finally:
                sent.cancel()
            if sent.code() == grpc.StatusCode.OK:
                answer: Reply = sent.result()
                return answer
            error = self._failed(channel, address, sent)
            if not retry or not isinstance(error, Unreachable):
                raise error
            if _reason(sent) == "unavailable":
                deadline = if_unready
            log.debug("trying again: %s", error)
            tries += 1
            rounds, within_round = divmod(tries, len(self._config.addresses))
            if not within_round:
                # The brokers may be only slow. The pause is spread out, so that a fleet does not return all at once.
                silence_max = min(silence_max * 2, _SILENCE_MAX)
                pause = 0.02 * 2 ** min(rounds, 4) * random.uniform(1, 2)
                await waiter.wait(min(pause, deadline - time.monotonic()))
            if time.monotonic() >= deadline:
                raise error

    def stream(self, request: Message, reply: type[Message]) -> tuple[Any, Callable[[], Error]]:
        """An iterator of replies that can be cancelled, and what to call to learn why it has ended."""
        channel, address = self._current()
        method: Any = channel.unary_stream(_path(request), type(request).SerializeToString, reply.FromString)
        replies = method(request, metadata=self._metadata())
        return replies, lambda: self._failed(channel, address, replies)

    def _current(self) -> tuple[grpc.Channel, Address]:
        with self._lock:
            if self._is_closed:
                raise Error("the client is closed")
            address = self._config.addresses[self._failures % len(self._config.addresses)]
            self._channel = self._channel or self._open(address)
            return self._channel, address

    def _open(self, address: Address) -> grpc.Channel:
        target = f"dns:///{address.authority}"
        if address.scheme == "http":
            return grpc.insecure_channel(target, _CHANNEL_OPTIONS)
        pem = self._config.authority_pem
        credentials = grpc.ssl_channel_credentials(None if pem is None else pem.encode())
        return grpc.secure_channel(target, credentials, _CHANNEL_OPTIONS)

    def _metadata(self) -> list[tuple[str, str]]:
        metadata = [("authorization", f"Bearer {self._config.current_token()}")]
        if re.fullmatch(r"[0-9a-f-]+", traceparent := variable("TRACEPARENT")):
            metadata.append(("traceparent", traceparent))
        return metadata

    def _failed(self, channel: grpc.Channel, address: Address, call: grpc.Call) -> Error:
        reason = _reason(call)
        if not reason and call.code() == grpc.StatusCode.OUT_OF_RANGE:
            return Rejected(f"the call is over the limit (limits.action_bytes): {call.details()}", "too_large")
        if reason not in ("", "unavailable", "busy"):
            return Rejected(call.details(), reason)
        with self._lock:
            # Of the calls that fail together, only the first moves on. The channel closes with its last call.
            if self._channel is channel and reason != "busy":
                self._channel, self._failures = None, self._failures + 1
        return Unreachable(f"the broker at {address} did not answer: {call.details()}")


def _reason(call: grpc.Call) -> str:
    """Empty unless the status is a broker's own."""
    return next((str(value) for key, value in call.trailing_metadata() or () if key == "countersign-reason"), "")


def _path(request: Message) -> str:
    """Each RPC has a request type of its own."""
    descriptor: Any = request.DESCRIPTOR
    for service in descriptor.file.services_by_name.values():
        for method in service.methods:
            if method.input_type is descriptor:
                return f"/{service.full_name}/{method.name}"
    raise TypeError(f"{descriptor.name} is not the input of a call")


def _held_for(request: Any) -> float:
    """How long the broker may rightly say nothing."""
    return float(request.timeout.seconds + 1) if request.DESCRIPTOR.name == "WaitRequest" else 0.0
