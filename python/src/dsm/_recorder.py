"""The rules that the decorator and the framework adapters share."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar, overload

from . import _scope, _usage
from ._client import Client
from ._decorator import wrap
from ._errors import UNAVAILABLE, Denied, Error, NotRecorded
from ._losses import Losses
from ._outcome import Outcome, of_exception
from ._values import label, members

log = logging.getLogger("dsm")

#: For how many seconds an outage that was warned of is not warned of again.
_QUIET = 60

F = TypeVar("F", bound=Callable[..., Any])
Metadata = Mapping[str, object] | None


class Recorder:
    """Records actions without breaking the agent. It is safe for concurrent use.

    An event that cannot be written is logged as a warning, and waits in dsm's spool
    until writing works. With `strict`, an action whose intent cannot be written
    raises `NotRecorded` and does not run. One that the agent's policy stops raises
    `Denied`. The session ID is made up if not given, and `dsm.session` overrides it.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        shard: str = "sessions",
        session_id: str | None = None,
        source: str = "python",
        strict: bool = False,
    ) -> None:
        self.client = client or Client()
        self.shard = shard
        self.session_id = session_id or f"py-{os.urandom(8).hex()}"
        self.source = source
        self.strict = strict
        self._session_given = bool(session_id)
        self._losses = Losses()
        #: The cause of the outage that goes on, and when it was last a warning.
        self._outage: tuple[str, float] | None = None

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Decorates a function, plain, async or generator, so that each call is recorded."""
        if function is None:
            return lambda function: wrap(self, function, name)
        return wrap(self, function, name)

    def begin(self, action: str, args: object = None, *, metadata: Metadata = None) -> "Call":
        """Records an intent. Run the action once this returns, then end the call."""
        call = self._call(action, args, metadata)
        call._begin()
        return call

    def _call(self, action: str, args: object, metadata: Metadata = None) -> "Call":
        session_id, metadata = self._place(metadata, _scope.locate())
        return Call(self, session_id, action, args, metadata)

    def _function_call(self, action: str, args: Mapping[str, object]) -> "Call":
        """Returns a decorated function's call, which writes nothing if an adapter does."""
        around = _scope.locate()
        session_id, metadata = self._place(None, around)
        call = Call(self, session_id, action, args, metadata)
        if around and session_id == around.session_id and around.recorder._covers(self):
            call._over = around.stands_for(action, args)
        return call

    def _covers(self, other: "Recorder") -> bool:
        """Reports whether it redacts, asks, writes and stops wherever another would."""
        alike = (self.client._settings, self.shard) == (other.client._settings, other.shard)
        return alike and self.strict >= other.strict

    def _session_id(self) -> str:
        return self._place(None)[0]

    def _place(
        self, metadata: Metadata, around: _scope.Around | None = None
    ) -> tuple[str, Metadata]:
        """Returns the session of an entry for the running code, and its whole metadata."""
        scope, session_id = _scope.current(), self.session_id
        if around is None or (scope and scope.overrides(around.scope)):
            return (scope.session.id if scope else session_id), _scope.described(scope, metadata)
        if around.scope or not self._session_given:
            session_id = around.session_id
        if around.node and session_id == around.session_id:
            metadata = {"parent": around.node, **(metadata or {})}
        return session_id, _scope.described(around.scope, metadata)

    def event(self, type: str, content: object = None, *, metadata: Metadata = None) -> None:
        """Records something that is not an action."""
        session_id, metadata = self._place(metadata, _scope.locate())
        self._event(session_id, type, content, metadata)

    def model_call(
        self, model: str, text: str = "", usage: object = None, *, metadata: Metadata = None
    ) -> None:
        """Records a model's reply. `usage` is as its provider's client returns it."""
        session_id, metadata = self._place(metadata, _scope.locate())
        self._model_call(session_id, model, text, _usage.counts(usage), metadata)

    def _model_call(
        self, session: str, model: object, text: str, usage: Mapping[str, int], metadata: Metadata
    ) -> None:
        reply = {"model": label(model or ""), "text": label(text or ""), "usage": usage}
        given = members({**reply, "metadata": metadata})
        self._write("model_call", session, self._labels(session) + given)

    def _note(self, type: str, content: object, metadata: Metadata) -> None:
        """Is `event` for an adapter, which knows the parent."""
        session_id, metadata = self._place(metadata)
        self._event(session_id, type, content, metadata)

    def _action(self, action: str, args: object, metadata: Metadata) -> "Call":
        """Is `_call` for the same."""
        session_id, metadata = self._place(metadata)
        return Call(self, session_id, action, args, metadata)

    def _event(self, session: str, type: str, content: object, metadata: Metadata) -> None:
        given = members({"type": label(type), "content": content, "metadata": metadata})
        self._write("event", session, self._labels(session) + given)

    def _settings(self) -> Hashable:
        """Returns what two recorders share if they would record an event alike."""
        session = self.session_id if self._session_given else None
        return self.client._settings, self.shard, session, self.source, self.strict

    def _labels(self, session: str) -> str:
        return members(
            {"shard": self.shard, "session_id": label(session), "source": label(self.source)}
        )

    def _write(self, kind: str, session: str, given: str, *, stops: bool = False) -> str | Error:
        """Returns the entry's ID or its name in the spool, or the error that it has warned of.

        With `stops`, a strict recorder gets the error even if the event is spooled.
        """
        if stops := stops and self.strict:
            given += ',"strict":true'
        try:
            entry: str = self.client._ask(f"capture.{kind}", given)["id"]
        except Denied as denial:
            return denial
        except Error as error:
            if error.spooled:
                self._warn_of_spool(kind, error)
                return error if stops else error.spooled
            log.warning("dsm: %s not recorded: %s", kind, error)
            if error.code in (UNAVAILABLE, "invalid"):
                if self._losses.gap is None:
                    atexit.register(self._record_gap)
                self._losses.note(label(session), f"{kind}: {error.message:.512}")
            return error
        self._outage = None
        if self._losses.gap is not None:
            self._record_gap()
        return entry

    def _warn_of_spool(self, kind: str, error: Error) -> None:
        """One run of a graph is a dozen events, and a service has many runs."""
        known, now, level = self._outage, time.monotonic(), logging.DEBUG
        if not known or known[0] != error.message or now - known[1] >= _QUIET:
            self._outage, level = (error.message, now), logging.WARNING
        log.log(level, "dsm: %s not recorded yet, and waits in the spool: %s", kind, error)

    def _record_gap(self) -> None:
        if gap := self._losses.take():
            given = {"shard": self.shard, "type": "gap", "source": "dsm", "content": gap}
            try:
                self.client._ask("capture.event", members(given))
            except Error as error:
                if not error.spooled:
                    self._losses.add(gap)


class Call:
    """An action that has begun, from `Recorder.begin`."""

    def __init__(
        self, recorder: Recorder, session: str, action: str, args: object, metadata: Metadata
    ) -> None:
        #: The ID of the intent, its name in the spool, or None if it is in neither place.
        self.intent: str | None = None
        self._recorder = recorder
        self._session = session
        self._labels = recorder._labels(session)
        # Encoded now, since the action may change its arguments.
        self._content = members({"action": label(action or "unnamed"), "args": args})
        self._metadata = metadata
        # An async caller may be cancelled while another thread writes the intent.
        self._lock = threading.RLock()
        self._over = False
        #: Is told the intent and the outcome of each result.
        self._watcher: Callable[[str, Outcome], None] | None = None
        #: The members by which a collector finds the call again, if it pauses.
        self._pairing = ""

    def _begin(self) -> None:
        with self._lock:
            if self._over:
                return
            written = self._write_intent(self._metadata, stops=True)
            self._stop_if_due(written)

    def _write_intent(self, metadata: Metadata, *, stops: bool = False) -> str | Error:
        given = self._labels + self._content + self._pairing + members({"metadata": metadata})
        if not stops:
            given += ',"ask":false'
        written = self._recorder._write("intent", self._session, given, stops=stops)
        if isinstance(written, str):
            self.intent, self._content = written, ""
        return written

    def _resume(self, intent: str, *, runs: bool = True) -> None:
        """Takes the place of _begin for an action that was paused, whose intent is on record.

        The policy is asked if it `runs`.
        """
        content = f',"content":{{{self._content[1:]}}}'
        given = members({"type": "resume", "links": [intent], "metadata": self._metadata})
        self._go_on(content + given + (self._content if runs else ""))
        self.intent = intent

    def _retry(self, error: object, action: str, args: object, metadata: Metadata) -> None:
        """Takes the place of _begin for another attempt at an action that has just failed."""
        links = [self.intent] if self.intent else None
        given = {"type": "retry", "content": {"after": error}, "links": links, "metadata": metadata}
        call = members({"action": label(action or "unnamed"), "args": args}) if links else ""
        self._go_on(members(given) + call)

    def _go_on(self, event: str) -> None:
        written = self._recorder._write("event", self._session, self._labels + event, stops=True)
        self._stop_if_due(written)

    def _stop_if_due(self, written: str | Error) -> None:
        if isinstance(written, Denied):
            self._over = True
            raise written
        if isinstance(written, Error) and self._recorder.strict:
            self._over = True
            message = f"dsm denied this action: it cannot be recorded: {written.message}"
            raise NotRecorded(message, written.code, written.hint) from written

    def end(
        self, result: object = None, outcome: Outcome = "ok", *, metadata: Metadata = None
    ) -> None:
        """Records the result. Only after "paused" does a further one count.

        An intent that was lost before is written first, marked late.
        """
        given = members({"outcome": outcome, "result": result, "metadata": metadata})
        with self._lock:
            if self._over:
                return
            self._over = outcome != "paused"
            if self.intent is None:
                # If this fails too, the warning and the count stand for the result.
                self._write_intent({**(self._metadata or {}), "late": True})
            if self.intent is not None:
                given = f'{self._labels},"intent":"{self.intent}"{given}'
                self._recorder._write("result", self._session, given)
                if self._watcher:
                    self._watcher(self.intent, outcome)

    def fail(self, error: BaseException, *, metadata: Metadata = None) -> None:
        """Records that the action raised: a tool error, a cancellation or a pause."""
        outcome, result = of_exception(error)
        self.end(result, outcome, metadata=metadata)


_default: list[Recorder] = []


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """`Recorder.tool` with the default settings."""
    if not _default:
        _default.append(Recorder())
    return _default[0].tool(name=name) if function is None else wrap(_default[0], function, name)
