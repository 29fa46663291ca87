"""Wraps a function of any kind so that each call is an intent and a result."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from ._scope import Steps
from ._values import Snapshot

if TYPE_CHECKING:
    from ._recorder import Call, Recorder

Function = Callable[..., Any]
NewCall = Callable[[tuple[Any, ...], dict[str, Any]], "Call"]


def wrap(recorder: Recorder, function: Function, name: str | None) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(recorder, function.__func__, name))
    if not callable(function):
        raise TypeError(
            f"dsm.tool decorates a function, not a {type(function).__name__}: "
            "put it below a framework's own decorator, and give a name as name=..."
        )
    action = name or getattr(function, "__name__", type(function).__name__)
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in
        signature = inspect.signature(lambda *args, **kwargs: None)

    def new_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return recorder._function_call(action, _by_name(signature, args, kwargs))

    if inspect.isasyncgenfunction(function):
        wrapper = _async_generator(function, new_call)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(function, new_call)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator(function, new_call)
    else:
        wrapper = _plain(function, new_call)
    return functools.wraps(function)(wrapper)


def _by_name(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Names positional arguments, since the redactor goes by names."""
    try:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
    except TypeError:  # the function will say so itself
        named = dict(zip(signature.parameters, args, strict=False))
        named |= {"*": args[len(named) :], "**": kwargs}
    if (first := next(iter(signature.parameters), None)) in ("self", "cls"):
        named.pop(first, None)
    return named


def _plain(function: Function, new_call: NewCall) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = new_call(args, kwargs)
        call._begin()
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            call.fail(error)
            raise
        # An async function behind a plain decorator. isinstance would wake a lazy proxy.
        if type(result) is CoroutineType:
            return _finish(call, lambda: result)
        call.end(result)
        return result

    return wrapper


def _coroutine(function: Function, new_call: NewCall) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = new_call(args, kwargs)

        async def run() -> Any:
            await _off_loop(call._begin)
            return await function(*args, **kwargs)

        return await _finish(call, run)

    return wrapper


async def _finish(call: Call, run: Callable[[], Awaitable[Any]]) -> Any:
    try:
        result = await run()
    except BaseException as error:
        call.fail(error)  # not awaited: a task that is being cancelled may get no other turn
        raise
    await _off_loop(lambda: call.end(result))
    return result


async def _off_loop(write: Callable[[], None]) -> None:
    """Waits for the disk in a thread. The write goes ahead even if the caller is cancelled."""
    import asyncio  # slow to import, and by now it has been

    try:
        written = asyncio.get_running_loop().run_in_executor(None, write)
    except RuntimeError:  # another kind of event loop, or one that is shutting down
        write()
    else:
        await asyncio.shield(written)


def _generator(function: Function, new_call: NewCall) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, items, scope = new_call(args, kwargs), [], Steps()
        call._begin()
        try:
            generator = function(*args, **kwargs)
            with scope:
                item = next(generator)
            while True:
                items.append(Snapshot(item))
                try:
                    sent = yield item
                except BaseException as thrown:
                    with scope:
                        item = generator.throw(thrown)
                else:
                    with scope:
                        item = generator.send(sent)
        except StopIteration as stop:
            call.end(items, metadata=None if stop.value is None else {"returned": stop.value})
            return stop.value
        except BaseException as error:
            call.fail(error, metadata={"yielded": items})
            raise

    return wrapper


def _async_generator(function: Function, new_call: NewCall) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, items, scope = new_call(args, kwargs), [], Steps()
        try:
            await _off_loop(call._begin)
            generator = function(*args, **kwargs)
            with scope:
                item = await anext(generator)
            while True:
                items.append(Snapshot(item))
                try:
                    sent = yield item
                except BaseException as thrown:
                    with scope:
                        item = await generator.athrow(thrown)
                else:
                    with scope:
                        item = await generator.asend(sent)
        except StopAsyncIteration:
            await _off_loop(lambda: call.end(items))
        except BaseException as error:
            call.fail(error, metadata={"yielded": items})
            raise

    return wrapper
