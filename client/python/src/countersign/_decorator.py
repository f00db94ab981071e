"""Gating a function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from . import _edits
from ._action import Action
from ._ask import Options
from ._client import BaseClient, agate, gate
from ._permit import AsyncPermit, Permit, acting_on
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
    tell: Callable[[Any, str], Any] = ...,
    **options: Unpack[Options],
) -> Callable[[Function], Function]: ...


def gated(
    function: Callable[..., Any] | None = None,
    /,
    *,
    tool: str | None = None,
    action: Callable[..., Action] | None = None,
    client: BaseClient | None = None,
    tell: Callable[[Any, str], Any] = _edits.tell,
    **options: Unpack[Options],
) -> Any:
    """Runs the function, plain or `async`, only with a permit, and reports how it went. Raises `Refusal` otherwise.

    The action is `tool`, by default the function's name, with the call's arguments by name, defaults
    included. If people edit them, the function gets the edited ones, and `tell` makes the result of its
    own result and a note for the model. Or the action is what `action` makes of the same arguments,
    and then it cannot be edited.
    """
    if options.setdefault("accept_edits", action is None) and action:
        raise TypeError("edits of what `action` makes cannot be turned back into the function's arguments")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator acts after its call has returned; call `gate` inside it")
        signature = inspect.signature(function)
        receiver = {"self", "cls"}.intersection(list(signature.parameters)[:1])
        annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}

        def describe(bound: inspect.BoundArguments) -> Action:
            bound.apply_defaults()
            if action:
                return action(*bound.args, **bound.kwargs)
            named = {name: value for name, value in bound.arguments.items() if name not in receiver}
            return Action(tool or function.__name__, named)

        def perform(args: tuple[Any, ...], kwargs: dict[str, Any], asked: Action, permit: Permit | AsyncPermit) -> Any:
            bound = signature.bind(*args, **kwargs)
            # Another task or thread can change a list in the wait. A caller's own `action` may differ each time.
            if not action and describe(bound).args != asked.args:
                raise uncheckable("its arguments changed while it waited")
            if not permit.note:
                return function(*args, **kwargs)
            bound.arguments.update(_edits.edited(bound.arguments, permit, annotations))
            # A decorator below this one sees each argument as it was passed, by position or by name.
            count = max(len(args), sum(each.kind is each.POSITIONAL_ONLY for each in signature.parameters.values()))
            placed = [name for name, each in signature.parameters.items() if each.kind is not each.KEYWORD_ONLY][:count]
            edits = {name: bound.arguments[name] for name in permit.edits if name not in placed}
            return function(*bound.args[:count], **{**kwargs, **edits})

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            asked = describe(signature.bind(*args, **kwargs))
            with gate(asked, client, **options) as permit, acting_on(permit):
                result = perform(args, kwargs, asked, permit)
            return tell(result, permit.note) if permit.note else result

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            asked = describe(signature.bind(*args, **kwargs))
            async with await agate(asked, client, **options) as permit:
                with acting_on(permit):
                    result = await perform(args, kwargs, asked, permit)
            return tell(result, permit.note) if permit.note else result

        return call_async if inspect.iscoroutinefunction(function) else call

    return decorate if function is None else decorate(function)
