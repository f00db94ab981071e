"""The two clients, and the calls that need neither."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Self, Unpack

from google.protobuf.message import Message

from . import _gate, v1
from ._action import Action
from ._ask import Ask, Options
from ._bus import Nats
from ._config import Config, StrPath, discover
from ._connection import Connection, Reply
from ._errors import Error
from ._follow import AsyncFollower, Follower
from ._permit import AsyncPermit, Permit
from ._refusal import Refusal, refusal_for
from ._waiting import AsyncWaiter, Waiter, finish


class BaseClient:
    def __init__(self, url: str | None = None, token: str | None = None, *, ca_file: StrPath | None = None) -> None:
        """What is not given is found as the command line finds it. `url` may list several, with commas between."""
        self._connection = Connection(discover(url, token, ca_file))

    def close(self) -> None:
        self._connection.close()


class Client(BaseClient):
    """A connection to a broker, as one caller. Threads can share it."""

    def gate(self, action: Action, **options: Unpack[Options]) -> Permit:
        """Asks, waits for people if policy wants them, and claims the approval. Raises `Refusal` otherwise."""
        return gate(action, self, **options)

    def claim(self, id: str, action: Action, *, accept_edits: bool = False) -> Permit:
        """Spends an approval by presenting its action again. Raises `Refusal` otherwise."""
        with _refusing():
            won = finish(_gate.claim(self._connection, Waiter(), id, action, accept_edits=accept_edits))
        return Permit(self._connection, won)

    def receipt_keys(self) -> str:
        """The keys that `verify` takes. Keep them, and fetch them again for a key that they lack."""
        return self.call(v1.GetReceiptKeysRequest(), v1.GetReceiptKeysResponse).jwks

    def follow(self, after: v1.Cursor | None = None, *, nats: Nats | None = None) -> Follower:
        """The events after `after`, or from now on: over NATS if given, else through `Watch`.

        To miss no change, follow first and then list.
        """
        me = self.call(v1.WhoAmIRequest(), v1.WhoAmIResponse)
        return Follower(self._connection, me, after, nats)

    def call(self, request: Message, reply: type[Reply], *, retry: bool = True) -> Reply:
        """Makes the RPC that takes `request`. Pass `retry=False` for one that is not safe to repeat."""
        return finish(self._connection.call(Waiter(), request, reply, retry=retry))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient):
    """As `Client`, for asyncio. Cancelling a task that waits in `gate` withdraws its request."""

    async def gate(self, action: Action, **options: Unpack[Options]) -> AsyncPermit:
        return await agate(action, self, **options)

    async def claim(self, id: str, action: Action, *, accept_edits: bool = False) -> AsyncPermit:
        with _refusing():
            won = await _gate.claim(self._connection, AsyncWaiter(), id, action, accept_edits=accept_edits)
        return AsyncPermit(self._connection, won)

    async def receipt_keys(self) -> str:
        return (await self.call(v1.GetReceiptKeysRequest(), v1.GetReceiptKeysResponse)).jwks

    async def follow(self, after: v1.Cursor | None = None, *, nats: Nats | None = None) -> AsyncFollower:
        me = await self.call(v1.WhoAmIRequest(), v1.WhoAmIResponse)
        return AsyncFollower(self._connection, me, after, nats)

    async def call(self, request: Message, reply: type[Reply], *, retry: bool = True) -> Reply:
        return await self._connection.call(AsyncWaiter(), request, reply, retry=retry)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def gate(action: Action, client: BaseClient | None = None, **options: Unpack[Options]) -> Permit:
    """As `Client.gate`. Without a client it finds the broker anew, and a bad configuration is a `Refusal` too."""
    connection = _connection_of(client)
    return Permit(connection, finish(_gate.gate(connection, Waiter, Ask(action, **options))))


async def agate(action: Action, client: BaseClient | None = None, **options: Unpack[Options]) -> AsyncPermit:
    """As `gate`, for asyncio."""
    connection = _connection_of(client)
    return AsyncPermit(connection, await _gate.gate(connection, AsyncWaiter, Ask(action, **options)))


def _connection_of(client: BaseClient | None) -> Connection:
    with _refusing():
        return client._connection if client else _shared_connection(discover())


@functools.lru_cache(maxsize=8)
def _shared_connection(config: Config) -> Connection:
    return Connection(config)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Error as error:
        raise refusal_for(error) from error
