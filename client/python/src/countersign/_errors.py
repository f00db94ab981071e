"""Why a call did not succeed."""


class Error(Exception):
    """The base of everything that this package raises."""


class ConfigError(Error):
    """The broker's address, the token or another setting is missing or malformed."""


class Unreachable(Error):
    """No broker answered. The call may or may not have taken effect."""


class Rejected(Error):
    """The broker said no to the call itself. `reason` is its word for why, such as `unauthenticated`."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class InvalidReceipt(Error):
    """The receipt permits nothing.

    `kind` is `malformed`, `unknown_key`, `bad_signature`, `expired`, `other_action` or `bad_arguments`.
    """

    def __init__(self, message: str, kind: str = "malformed") -> None:
        super().__init__(message)
        self.kind = kind
