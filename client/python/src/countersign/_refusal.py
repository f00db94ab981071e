"""Anything but permission, and the words for it."""

from enum import StrEnum

from . import v1
from ._errors import Error, Rejected, Unreachable

_NOT_A_DECISION = "Nobody has decided against it. Do not perform it or work around this; tell the user."


class RefusalKind(StrEnum):
    DENIED = "denied"
    """A person said no. No other kind blames one."""
    REFUSED = "refused"
    """The broker said no; `Refusal.cause` says why."""
    SPENT = "spent"
    """Another caller used the approval."""
    PENDING = "pending"
    """Still open. Asking again in the same session rejoins it."""
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    UNREACHABLE = "unreachable"
    FAILED = "failed"
    """The call itself failed; `Refusal.error` says why."""


class Refusal(Error):
    """Anything but permission. Its text is short, and fit to hand to a model.

    `request` is the request as last seen, if there is one. `error` is for an operator: it can name
    settings and commands, so keep it from the model.
    """

    def __init__(
        self,
        message: str,
        kind: RefusalKind = RefusalKind.FAILED,
        request: v1.Request | None = None,
        error: Error | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.request = request
        self.error = error

    # It is only ever raised, and must have no `__bool__`: `concurrent.futures` takes a false exception for success.

    @property
    def revise(self) -> bool:
        """The person who denied it wants it changed and asked for again."""
        return self.request is not None and any(vote.revise for vote in self.request.votes)

    @property
    def cause(self) -> str:
        """Why the broker refused, such as `rule` or `unattended`. Empty for the other kinds."""
        cause = self.request.cause if self.request else 0
        return v1.Cause.Name(cause).removeprefix("CAUSE_").lower() if cause and cause in v1.Cause.values() else ""


def refusal_of(request: v1.Request) -> Refusal:
    """For a request that does not permit its action."""
    if request.state in (v1.STATE_CLAIMED, v1.STATE_ALLOWED):
        message = f"The permission of request {request.id} has been used. Do not perform the action again."
        return Refusal(message, RefusalKind.SPENT, request)
    if request.state in (v1.STATE_PENDING, v1.STATE_APPROVED):
        advice = " Retrying the same action later rejoins it." if request.session else ""
        return Refusal(request.notice + advice, RefusalKind.PENDING, request)
    kinds = {
        v1.STATE_DENIED: RefusalKind.DENIED,
        v1.STATE_EXPIRED: RefusalKind.EXPIRED,
        v1.STATE_CANCELLED: RefusalKind.CANCELLED,
    }
    return Refusal(
        request.notice or "This action is not permitted.", kinds.get(request.state, RefusalKind.REFUSED), request
    )


def refusal_for(error: Error, request: v1.Request | None = None) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Unreachable):
        message = f"The approval service cannot be reached, so this action is not permitted. {_NOT_A_DECISION}"
        return Refusal(message, RefusalKind.UNREACHABLE, request, error)
    if isinstance(error, Rejected) and error.reason in ("invalid", "too_large", "action_changed"):
        message = f"This action is not permitted, because it cannot be checked: {error}."
    elif isinstance(error, Rejected) and error.reason == "over_limit":
        message = f"This action is not permitted, because {error}. {_NOT_A_DECISION}"
    else:
        message = f"The approval service could not check this action, so it is not permitted. {_NOT_A_DECISION}"
    return Refusal(message, RefusalKind.FAILED, request, error)


def uncheckable(why: str) -> Refusal:
    return refusal_for(Rejected(why, "invalid"))


def withdrawn(request: v1.Request | None) -> Refusal:
    return Refusal("The request was cancelled. Do not perform the action.", RefusalKind.CANCELLED, request)
