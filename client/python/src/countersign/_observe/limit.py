"""The bounds of one round of looks."""

import time

_ENTRIES_MAX = 1_000_000


class GaveUp(Exception):
    """A look met a limit, or could not ask git."""


class Limit:
    def __init__(self, seconds: float) -> None:
        self._entries, self._until = 0, time.monotonic() + seconds

    def count(self) -> None:
        self._entries += 1
        if self._entries > _ENTRIES_MAX or time.monotonic() > self._until:
            raise GaveUp
