"""Submit, wait, claim."""

import contextlib
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from . import v1
from ._action import Action
from ._ask import Ask, duration
from ._connection import Connection, log
from ._errors import Error, Rejected
from ._observe import observe
from ._refusal import Refusal, RefusalKind, refusal_for, refusal_of, uncheckable, withdrawn
from ._waiting import Interrupted, Waiter

# Allowed past a deadline for the broker's own word on it to arrive.
_GRACE = 2.0
# Short enough for the proxies that cut a silent call.
_WAIT_MAX = 25.0
_WAIT_MIN = 0.2
# The broker asks again when an answer raises a new question, as a link does.
_ROUNDS_MAX = 8

Answer = TypeVar("Answer", v1.SubmitResponse, v1.ClaimResponse)


@dataclass(frozen=True)
class Won:
    """The broker's yes. `attempt` is empty for what was allowed at once."""

    request: v1.Request
    action: Action
    edited_args: str = field(repr=False)
    receipt: str = field(repr=False)
    attempt: str = field(default="", repr=False)


async def gate(connection: Connection, waiting: type[Waiter], ask: Ask) -> Won:
    timeout = math.inf if ask.timeout is None else max(0, ask.timeout) + _WAIT_MIN * 5
    limit = time.monotonic() + min(timeout, math.inf if ask.patience is None else max(0, ask.patience))
    while True:
        try:
            return await _Asking(connection, waiting, ask, limit).run()
        except Refusal as refusal:
            # Another caller that had rejoined the request won it, so this one needs its own.
            if refusal.kind != RefusalKind.SPENT or ask.key:
                raise


async def _looking(waiter: Waiter, action: Action, stated: v1.Action, call: Callable[[], Awaitable[Answer]]) -> Answer:
    """Calls until the broker has no more questions about the disk, and adds each answer to `stated`."""
    stated.observes, stated.sandbox = action.observes, action.sandbox
    for _ in range(_ROUNDS_MAX):
        answer = await call()
        if not answer.looks:
            return answer
        stated.observations.extend(await observe(waiter, answer.looks, action.sandbox_works))
    raise uncheckable(f"its paths raise more than {_ROUNDS_MAX} rounds of questions about the disk")


async def claim(
    connection: Connection,
    waiter: Waiter,
    id: str,
    action: Action,
    deadline: float | None = None,
    context: "v1.Context" = v1.CONTEXT_UNSPECIFIED,
    *,
    accept_edits: bool,
) -> Won:
    attempt = secrets.token_hex(16)
    claiming = v1.ClaimRequest(
        id=id, action=action.to_wire(), attempt=attempt, context=context, accepts_edits=accept_edits, wants_receipt=True
    )
    try:
        claimed = await _looking(
            waiter, action, claiming.action, lambda: connection.call(waiter, claiming, v1.ClaimResponse, deadline)
        )
    except Rejected as error:
        if error.reason not in ("not_approved", "spent"):
            raise
        found = await connection.call(waiter, v1.GetRequestRequest(id=id), v1.GetRequestResponse, deadline)
        raise refusal_of(found.request) from None
    if claimed.permitted and claimed.request.state == v1.STATE_CLAIMED:
        return Won(claimed.request, action, claimed.args, claimed.receipt, attempt)
    raise refusal_of(claimed.request)


class _Asking:
    def __init__(self, connection: Connection, waiting: type[Waiter], ask: Ask, limit: float) -> None:
        self._connection, self._ask, self._limit = connection, ask, limit
        self._waiter, self._steady_waiter = waiting(ask.cancelled), waiting()
        self._submit: v1.SubmitRequest | None = None
        self._request: v1.Request | None = None

    async def run(self) -> Won:
        try:
            return await self._settle()
        except Refusal:
            raise
        except Error as error:
            raise refusal_for(error, self._request) from error
        except Interrupted:
            await self._withdraw()
            raise withdrawn(self._request) from None
        except GeneratorExit:
            # A coroutine that is being discarded can wait for nothing.
            raise
        except BaseException:
            # Ctrl-C, a cancelled task or a hook that raised: nobody is left to act on an approval.
            await self._withdraw()
            raise

    async def _settle(self) -> Won:
        self._waiter.check()
        submit = self._submit = self._ask.to_wire()
        deadline = None if self._ask.reach_within is None else self._within(self._ask.reach_within)
        limit = self._within(math.inf)
        connection, waiter, action = self._connection, self._waiter, self._ask.action
        submitted = await _looking(
            waiter,
            action,
            submit.action,
            lambda: connection.call(waiter, submit, v1.SubmitResponse, deadline, limit=limit),
        )
        request = self._request = submitted.request
        self._waiter.check()
        if submitted.permitted and request.state == v1.STATE_ALLOWED:
            return Won(request, action, "", submitted.receipt)
        if not submitted.deferred:
            request = await self._wait(request, submitted.cursor)
        if request.state != v1.STATE_APPROVED:
            raise refusal_of(request)
        self._waiter.check()
        deadline = self._give_up_at(request)
        return await claim(
            connection, waiter, request.id, action, deadline, submit.context, accept_edits=submit.accepts_edits
        )

    async def _wait(self, request: v1.Request, cursor: v1.Cursor) -> v1.Request:
        """Returns a pending request only at the caller's limit."""

        def goes_on() -> bool:
            return request.state == v1.STATE_PENDING and time.monotonic() < self._limit

        def waiting() -> v1.WaitRequest:
            # Worked out for each try, so that one made after an outage still ends in time.
            seconds = min(max(_time_left(request), _WAIT_MIN), _WAIT_MAX, self._limit - time.monotonic())
            return v1.WaitRequest(id=request.id, timeout=duration(seconds), min_cursor=cursor)

        if goes_on():
            log.info("waiting for approval of %s", request.id)
            self._ask.on_pending(request)
        while goes_on():
            waited = await self._connection.call(self._waiter, waiting, v1.WaitResponse, self._give_up_at(request))
            request = self._request = waited.request
        return request

    async def _withdraw(self) -> None:
        call, waiter, deadline = self._connection.call, self._steady_waiter, time.monotonic() + _GRACE
        # If this fails, the request expires by itself.
        with contextlib.suppress(Error):
            if self._submit and not self._request:
                # It may have arrived, and its key tells which request that made.
                self._request = (await call(waiter, self._submit, v1.SubmitResponse, deadline, retry=False)).request
            if self._request and self._request.state in (v1.STATE_PENDING, v1.STATE_APPROVED):
                cancel = v1.CancelRequest(id=self._request.id)
                self._request = (await call(waiter, cancel, v1.CancelResponse, deadline)).request

    def _give_up_at(self, request: v1.Request) -> float:
        """When to stop trying to reach the broker about an open request."""
        return self._within(_time_left(request) + _GRACE)

    def _within(self, seconds: float) -> float:
        """`seconds` from now, or just after the caller's own limit if that comes first."""
        now = time.monotonic()
        return min(now + seconds, max(now, self._limit) + _GRACE)


def _time_left(request: v1.Request) -> float:
    return max(0, request.deadline.ToNanoseconds() / 1e9 - time.time())
