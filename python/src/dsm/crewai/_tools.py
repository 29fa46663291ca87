"""One tool call, from the hook before it to its outcome."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from crewai.events.event_context import get_current_parent_id
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.llms.base_llm import BaseLLM
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from .. import _scope
from .._arguments import passed_on
from .._harmless import harmless
from .._outcome import Outcome
from .._recorder import Recorder
from .._values import Snapshot, encode
from ._nesting import Trace, latest


def passed_no_hook(event: Any) -> bool:
    """Reports whether a failure is that of a call which CrewAI could not read or find."""
    if event.failure.reason not in ("invalid_input", "unknown_tool"):
        return False
    trace, _ = latest.get() or (Trace(), False)
    own = event.failure.reason == "unknown_tool" and trace.unknown_tool == event.tool_name
    return not own and trace.failure is not event.failure


def metadata_of(context: Any, parent: str | None) -> dict[str, object]:
    role = getattr(context.agent, "role", None)
    found = {"agent": role, "agent_role": role, "task_id": getattr(context.task, "id", None)}
    found["parent"] = parent
    return {name: value for name, value in found.items() if value is not None}


class ToolRun:
    """The hook after a call gets only the text for the model, which a tool could imitate. So
    the outcome comes from the events of the call, which a sink sees as they are emitted.
    """

    def __init__(self, recorder: Recorder, context: Any, ended: Callable[["ToolRun"], None]):
        self._trace, running = latest.get() or (Trace(), False)
        if not running or self._trace.call != id(context.tool_input):  # else another listener's
            self._trace = Trace(id(context.tool_input))
        metadata = metadata_of(context, self._trace.parent) | {"node": self._trace.node}
        self.call = recorder._action(context.tool_name, context.tool_input, metadata)
        self.context = context  # held, so that the identity of its input is not reused
        self.outcome: Outcome | None = None
        self._ended, self._began_in = ended, _scope.current()
        self._input_before = encode(context.tool_input)
        self._scope = get_current_parent_id()
        # CrewAI refuses a call parsed from text that repeats the last, without an event.
        last = getattr(getattr(context.agent, "tools_handler", None), "last_used_tool", None)
        self._unstarted_repeat = (
            last is not None
            and sanitize_tool_name(last.tool_name) == context.tool_name
            and last.arguments == context.tool_input
        )
        self._blocked = self._from_cache = False
        tool = getattr(context.tool, "_original_tool", None) or context.tool
        limit = getattr(tool, "max_usage_count", None)
        self._used_up = limit is not None and getattr(tool, "current_usage_count", 0) >= limit

        self._uses_before: int | None = None
        self._attempts = 0
        self._errors: list[object] = []
        #: The event that ended its latest attempt.
        self._last: Any = None
        self._result: Snapshot | None = None
        latest.set((self._trace, True))
        self._sink = add_stream_sink(self._see)

    def around(self, trace: Trace, parent: str | None) -> _scope.Around | None:
        """Returns it as the run around some code, if it is the call of that trace."""
        if trace is not self._trace:
            return None

        def stands_for(action: str, args: Mapping[str, object]) -> bool:
            is_named = parent == trace.node and sanitize_tool_name(action) == self.context.tool_name
            return is_named and passed_on(self.context.tool_input, args)

        recorder, session = self.call._recorder, self.call._session
        return _scope.Around(trace.serial, recorder, session, self._began_in, parent, stands_for)

    def returned(self, context: Any) -> None:
        """Takes the hook after the call. A native call's last event is still to come."""
        self._result = Snapshot(context.raw_tool_result)
        if isinstance(context.raw_tool_result, ToolFailure):
            self._trace.failure = context.raw_tool_result
        if self._last or self._refused() or context.tool is None:
            self.end()

    @harmless
    def _see(self, source: object, event: Any) -> None:
        if self.outcome:
            return
        own = event.parent_event_id == self._scope or (
            self._scope is not None and event.started_event_id == self._scope
        )
        if not own or isinstance(source, BaseLLM):  # it is from something that the tool started
            return
        if event.type == "hook_dispatched":
            if event.interception_point == "pre_tool_call":
                self._blocked = event.outcome == "aborted"
                self._from_cache = not self._blocked and self._in_cache()
            elif event.interception_point == "post_tool_call" and event.outcome == "aborted":
                self.end()  # nothing more will be heard of it
        elif event.type == "tool_usage_started":
            self._unstarted_repeat, self._uses_before = False, self._uses()
        elif event.type in ("tool_usage_error", "tool_usage_finished"):
            self._end_attempt(event)
            if self._result:
                self.end()

    def _in_cache(self) -> bool:
        """Looks as CrewAI is about to, since the events of a native call do not always say."""
        cache = getattr(getattr(self.context.agent, "tools_handler", None), "cache", None)
        if not cache or self.context.tool is None:
            return False
        args = json.dumps(self.context.tool_input) if self.context.tool_input else ""
        return cache.read(tool=self.context.tool_name, input=args) is not None

    def _uses(self) -> int:
        return getattr(self.context.tool, "current_usage_count", 0)

    def _end_attempt(self, event: Any) -> None:
        self._last, raised = event, event.type == "tool_usage_error"
        if raised or event.from_cache or self._uses_before is not None:
            self._from_cache = not raised and event.from_cache
        if raised:
            self._errors.append(event.error)
        elif self._from_cache or self._refused():
            return
        if self._uses_before is None:  # a native call, which runs once
            self._attempts += 1
        else:
            # One attempt at a call parsed from text may run the tool twice, and only the
            # count of uses shows it. That goes up before each run, and again on success.
            uses = self._uses() - self._uses_before
            self._attempts += uses if raised else max(uses - 1, 1)

    def _refused(self) -> bool:
        return self._blocked or self._used_up or self._unstarted_repeat

    def _judge(self) -> tuple[Outcome, object]:
        if self._refused():
            return "denied", self._result
        if self.context.tool is None:
            self._trace.unknown_tool = self.context.tool_name
            return "protocol_error", self._result
        if self._trace.failure is not None:
            return "tool_error", self._result
        if self._last is None:
            return "unknown", self._result
        if self._last.type == "tool_usage_error":
            return "tool_error", self._last.error
        if self._last.failure is not None:
            self._trace.failure = self._last.failure
            return "tool_error", self._last.failure
        return "ok", self._result or self._last.output

    def end(self) -> None:
        if self.outcome:
            return
        self.outcome, result = self._judge()
        with suppress(ValueError):  # closed from another context, where the sink is idle
            reset_stream_sinks(self._sink)
            latest.set((self._trace, False))
        self._ended(self)

        notes: dict[str, object] = {}
        # A later hook may have rewritten the input.
        if encode(self.context.tool_input) != self._input_before:
            notes["args"] = self.context.tool_input
        if self._from_cache and self._last:
            notes["from_cache"] = True
        if self._attempts > 1:
            notes["attempts"] = self._attempts
            if self._errors:
                notes["errors"] = self._errors
        self.call.end(result, self.outcome, metadata=notes or None)
