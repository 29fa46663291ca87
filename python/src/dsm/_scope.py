"""Which session the running code is in, and under which run of a framework."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ._values import Snapshot

if TYPE_CHECKING:
    from ._recorder import Recorder

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Metadata = Mapping[str, object] | None

#: Tells which of two runs began later.
serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Scope:
    """One `with` block of a session."""

    session: session
    outer: Scope | None
    #: Whether code that a framework runs has entered it.
    in_run: bool

    def overrides(self, began_in: Scope | None) -> bool:
        """Reports whether it holds inside a run, which otherwise keeps the session it began in."""
        return self.in_run and self is not began_in


@dataclass(frozen=True)
class Around:
    """The innermost run of a framework that an adapter is recording."""

    serial: int
    recorder: Recorder
    session_id: str
    scope: Scope | None
    node: str | None
    #: Takes an action and its arguments, and reports whether the run is that very call.
    stands_for: Callable[[str, Mapping[str, object]], bool]


#: Each adapter's way to find it.
locators: list[Callable[[], Around | None]] = []

_current: ContextVar[Scope | None] = ContextVar("dsm_session", default=None)
current = _current.get


def locate() -> Around | None:
    found = [around for locator in locators if (around := locator())]
    return max(found, key=lambda around: around.serial) if found else None


def described(scope: Scope | None, metadata: Metadata) -> Metadata:
    """Returns an entry's metadata with its session's."""
    if scope is None or scope.session._metadata is None:
        return metadata
    return {**(metadata or {}), "session": scope.session._metadata}


class Steps:
    """Gives a generator a session of its own, where Python has it share its reader's.

    Each step is one `with` block, which goes on in the session that the last one ended in.
    """

    def __init__(self, scope: Scope | None = None) -> None:
        self._scope = scope or current()

    def __enter__(self) -> None:
        self._readers = current()
        _current.set(self._scope)

    def __exit__(self, *_: object) -> None:
        self._scope = current()
        _current.set(self._readers)


class session:
    """Puts all that recorders see inside a `with` block into one session.

    It is a context variable: tasks and the frameworks' own threads inherit it, and
    other requests do not. It may be entered many times, also at once.
    """

    def __init__(self, id: object, *, metadata: Metadata = None) -> None:
        if id is None or not str(id):
            raise ValueError("a session needs an ID")
        self.id = str(id)
        self._metadata = Snapshot(metadata) if metadata else None

    def __enter__(self) -> session:
        _current.set(self._scope())
        return self

    def __exit__(self, *_: object) -> None:
        # Not by token: a generator may be closed out of turn, or in another context.
        inner: list[Scope] = []
        scope = current()
        while scope and scope.session is not self:
            inner.append(scope)
            scope = scope.outer
        if scope:
            rest = scope.outer
            for each in reversed(inner):
                rest = Scope(each.session, rest, each.in_run)
            _current.set(rest)

    def _scope(self) -> Scope:
        return Scope(self, current(), locate() is not None)

    @overload
    def bind(self, work: F, /) -> F: ...
    @overload
    def bind(self, work: AsyncIterable[T], /) -> AsyncIterator[T]: ...
    @overload
    def bind(self, work: Iterable[T], /) -> Iterator[T]: ...
    def bind(self, work: Any, /) -> Any:
        """Returns a function or a stream that is in the session, whoever runs or reads it."""
        return _bound(self._scope(), work)


def _bound(scope: Scope, work: Any) -> Any:
    if not callable(work):
        # A stream that can be read both ways is read the way that was asked for.
        if hasattr(work, "__aiter__") and hasattr(work, "__iter__"):
            return _Either(scope, work)
        return (_async_stream if hasattr(work, "__aiter__") else _stream)(Steps(scope), work)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        with Steps(scope):
            return await work(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        with Steps(scope):
            result = work(*args, **kwargs)
        is_stream = inspect.isgenerator(result) or inspect.isasyncgen(result)
        return _bound(scope, result) if is_stream else result

    return functools.wraps(work)(wait if inspect.iscoroutinefunction(work) else call)


@dataclass
class _Either:
    scope: Scope
    stream: Any

    def __iter__(self) -> Iterator[Any]:
        return _stream(Steps(self.scope), self.stream)

    def __aiter__(self) -> AsyncIterator[Any]:
        return _async_stream(Steps(self.scope), self.stream)


def _stream(scope: Steps, stream: Iterable[T]) -> Iterator[T]:
    items = None
    try:
        while True:
            with scope:
                try:
                    item = next(items := items or iter(stream))
                except StopIteration:
                    return
            yield item
    finally:
        if close := getattr(items, "close", None):
            with scope:
                close()


async def _async_stream(scope: Steps, stream: AsyncIterable[T]) -> AsyncIterator[T]:
    items = None
    try:
        while True:
            with scope:
                try:
                    item = await anext(items := items or aiter(stream))
                except StopAsyncIteration:
                    return
            yield item
    finally:
        if close := getattr(items, "aclose", None):
            with scope:
                await close()
