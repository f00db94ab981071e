"""Gating a function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from ._action import Action
from ._ask import Options
from ._client import BaseClient, agate, gate
from ._refusal import uncheckable

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def gated(function: Function, /) -> Function: ...


@overload
def gated(
    *,
    tool: str | None = None,
    action: Callable[..., Action] | None = None,
    client: BaseClient | None = None,
    **options: Unpack[Options],
) -> Callable[[Function], Function]: ...


def gated(
    function: Callable[..., Any] | None = None,
    /,
    *,
    tool: str | None = None,
    action: Callable[..., Action] | None = None,
    client: BaseClient | None = None,
    **options: Unpack[Options],
) -> Any:
    """Runs the function, plain or `async`, only with a permit, and reports how it went. Raises `Refusal` otherwise.

    The action is `tool`, by default the function's name, with the call's arguments by name, defaults
    included. Or it is what `action` makes of the same arguments.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator acts after its call has returned; call `gate` inside it")
        signature = inspect.signature(function)
        receiver = {"self", "cls"}.intersection(list(signature.parameters)[:1])

        def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            if action:
                return action(*bound.args, **bound.kwargs)
            named = {name: value for name, value in bound.arguments.items() if name not in receiver}
            return Action(tool or function.__name__, named)

        def check_unchanged(asked: Action, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            # Another task or thread can change a list in the wait. A caller's own `action` may differ each time.
            if not action and describe(args, kwargs).args != asked.args:
                raise uncheckable("its arguments changed while it waited")

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            asked = describe(args, kwargs)
            with gate(asked, client, **options):
                check_unchanged(asked, args, kwargs)
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            asked = describe(args, kwargs)
            async with await agate(asked, client, **options):
                check_unchanged(asked, args, kwargs)
                return await function(*args, **kwargs)

        return call_async if inspect.iscoroutinefunction(function) else call

    return decorate if function is None else decorate(function)
