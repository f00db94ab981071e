"""Permission to perform one action, now."""

import contextlib
import json
from collections.abc import Iterator
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Self

from . import v1
from ._connection import Connection, log
from ._errors import Error
from ._gate import Won
from ._waiting import AsyncWaiter, Waiter, finish


class _Permit:
    def __init__(self, connection: Connection, won: Won) -> None:
        self._connection, self._attempt = connection, won.attempt
        self._is_reported = False
        self.request = won.request
        self._has_decimals = won.action.has_decimals
        self.args_json = won.edited_args or won.action.args
        """The arguments to act on, as a JSON object. They have any edits."""
        self.receipt = won.receipt
        """For another service to `verify` within five minutes."""

    @property
    def args(self) -> dict[str, Any]:
        """The arguments to act on. A fraction is a `Decimal` if the action had one or was text, or if need be."""
        return dict(json.loads(self.args_json, parse_float=self._fraction))

    def _fraction(self, digits: str) -> Decimal | float:
        exact = Decimal(digits)
        return exact if self._has_decimals or Decimal(repr(float(digits))) != exact else float(digits)

    @property
    def edits(self) -> dict[str, Any]:
        """Those of `args` that people changed."""
        edited = {name for edit in self.request.edits for name in edit.changes}
        return {name: value for name, value in self.args.items() if name in edited} if edited else {}

    @property
    def note(self) -> str:
        """Tells a model what people changed. Empty if they changed nothing."""
        return self.request.notice if self.request.edits else ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.request.id!r})"

    async def _report(self, waiter: Waiter, outcome: v1.Outcome) -> None:
        # What rules alone allowed has no request to keep an outcome.
        if not self.request.id or self._is_reported:
            return
        self._is_reported = True
        report = v1.ReportRequest(id=self.request.id, outcome=outcome, attempt=self._attempt)
        try:
            await self._connection.call(waiter, report, v1.ReportResponse)
        except Error as error:
            # The action has happened. Raising would invite a caller to perform it again.
            log.warning("the outcome of request %s is not recorded: %s", self.request.id, error)


class Permit(_Permit):
    """Only the broker's yes makes one. As a context manager, it reports whether its block raised."""

    def report(self, succeeded: bool, *, exit_code: int | None = None, detail: str = "") -> None:
        """Tells the broker how the action went. The first report stands, and a failure to send it is only logged."""
        finish(self._report(Waiter(), v1.Outcome(succeeded=succeeded, exit_code=exit_code, detail=detail)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.report(raised is None, detail=raised.__name__ if raised else "")


class AsyncPermit(_Permit):
    """As `Permit`, for asyncio."""

    async def report(self, succeeded: bool, *, exit_code: int | None = None, detail: str = "") -> None:
        await self._report(AsyncWaiter(), v1.Outcome(succeeded=succeeded, exit_code=exit_code, detail=detail))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        await self.report(raised is None, detail=raised.__name__ if raised else "")


_current: ContextVar[Permit | AsyncPermit] = ContextVar("countersign_permit")


def current_permit() -> Permit | AsyncPermit:
    """Inside a gated function or tool, the permit that it runs under. Raises `LookupError` elsewhere."""
    return _current.get()


@contextlib.contextmanager
def acting_on(permit: Permit | AsyncPermit) -> Iterator[None]:
    token = _current.set(permit)
    try:
        yield
    finally:
        _current.reset(token)
