"""A recorder for CrewAI.

with dsm.crewai.Listener():
    crew.kickoff()
"""

import threading
from typing import Any

from crewai import hooks
from crewai.events import crewai_event_bus
from crewai.events.event_bus import is_replaying
from crewai.events.event_context import get_current_parent_id
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.events.types import crew_events, llm_events, task_events, tool_usage_events
from crewai.hooks.dispatch import HookAborted
from crewai.llms.base_llm import BaseLLM
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from ._errors import NotRecorded
from ._outcome import Outcome
from ._recorder import Call, Recorder
from ._values import encode

__all__ = ["Listener"]

# The events that become entries of their own type, and the fields that are kept.
_MILESTONES: dict[Any, tuple[str, ...]] = {
    crew_events.CrewKickoffStartedEvent: ("crew_name", "inputs"),
    crew_events.CrewKickoffCompletedEvent: ("crew_name", "output"),
    crew_events.CrewKickoffFailedEvent: ("crew_name", "error"),
    task_events.TaskStartedEvent: ("task_name", "context"),
    task_events.TaskCompletedEvent: ("task_name", "output"),
    task_events.TaskFailedEvent: ("task_name", "error"),
    # The only trace of a call that is too malformed to reach the hooks.
    tool_usage_events.ToolFailureDetectedEvent: ("tool_name", "tool_args", "failure"),
}
_MODEL_EVENTS = (
    llm_events.LLMCallStartedEvent,
    llm_events.LLMCallCompletedEvent,
    llm_events.LLMCallFailedEvent,
)
_TOOL_ENDS = (tool_usage_events.ToolUsageFinishedEvent, tool_usage_events.ToolUsageErrorEvent)


class Listener:
    """Records every crew of this process, from now until `close`.

    Tool calls, native or not, are recorded through CrewAI's hooks, before they run.
    Kickoffs, tasks and, unless `models` is false, model calls come from its event
    bus, which delivers them a little later and in any order.
    """

    def __init__(self, recorder: Recorder | None = None, *, models: bool = True) -> None:
        self.recorder = recorder or Recorder(source="crewai")
        # By the identity of their input, which is all that a call's two hooks share.
        self._running: dict[int, _ToolRun] = {}
        self._lock = threading.Lock()
        self._model_calls: dict[str, Call] = {}
        self._early_ends: dict[str, list[Any]] = {}

        self._handlers: dict[Any, Any] = dict.fromkeys(_MILESTONES, self._on_milestone)
        self._handlers |= dict.fromkeys(_TOOL_ENDS, self._on_tool_end)
        self._handlers |= dict.fromkeys(_MODEL_EVENTS if models else (), self._on_model)
        for kind, handler in self._handlers.items():
            crewai_event_bus.register_handler(kind, handler)
        hooks.register_before_tool_call_hook(self._before_tool)
        hooks.register_after_tool_call_hook(self._after_tool)

    def close(self) -> None:
        """Stops recording, once the events on their way are written."""
        hooks.unregister_before_tool_call_hook(self._before_tool)
        hooks.unregister_after_tool_call_hook(self._after_tool)
        for kind, handler in self._handlers.items():
            crewai_event_bus.off(kind, handler)
        crewai_event_bus.flush()
        with self._lock:
            unpaired, self._early_ends = self._early_ends, {}
        for events in unpaired.values():
            for event in events:
                _end_model(self.recorder._call(f"model:{event.model}", None), event)

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _tool_call(self, context: Any) -> Call:
        metadata = {
            "agent_role": getattr(context.agent, "role", None),
            "task_id": getattr(context.task, "id", None),
        }
        return self.recorder._call(context.tool_name, context.tool_input, metadata)

    def _before_tool(self, context: Any) -> None:
        run = self._running[id(context.tool_input)] = _ToolRun(self._tool_call(context), context)
        try:
            run.call._begin()
        except NotRecorded as error:  # CrewAI swallows any other exception, and runs the tool
            raise HookAborted(str(error)) from error

    def _after_tool(self, context: Any) -> None:
        if run := self._running.pop(id(context.tool_input), None):
            run.end(context)
        else:  # an earlier hook blocked it, or it began before this listener
            blocked = str(context.raw_tool_result).startswith("Tool execution blocked by hook")
            self._tool_call(context).end(context.tool_result, "denied" if blocked else "unknown")

    def _on_milestone(self, _: object, event: Any) -> None:
        if not is_replaying():
            content = {name: getattr(event, name) for name in _MILESTONES[type(event)]}
            self.recorder.event(event.type, content, metadata=_metadata(event))

    def _on_tool_end(self, source: object, event: Any) -> None:
        """Records a function that a model object ran by itself, which passes no hook."""
        if isinstance(source, BaseLLM) and not is_replaying():
            call = self.recorder._call(event.tool_name, event.tool_args, _metadata(event))
            if hasattr(event, "error"):
                call.end(event.error, "tool_error")
            else:
                call.end(event.output)

    def _on_model(self, _: object, event: Any) -> None:
        if is_replaying():
            return
        with self._lock:
            if isinstance(event, llm_events.LLMCallStartedEvent):
                args = {"messages": event.messages}
                call = self.recorder._call(f"model:{event.model}", args, _metadata(event))
                call._write_intent(_metadata(event))  # too late for strict mode to stop it
                self._model_calls[event.call_id] = call
            else:
                self._early_ends.setdefault(event.call_id, []).append(event)
            if event.call_id in self._model_calls and event.call_id in self._early_ends:
                _end_model(
                    self._model_calls.pop(event.call_id), self._early_ends.pop(event.call_id)[0]
                )


def _end_model(call: Call, event: Any) -> None:
    if isinstance(event, llm_events.LLMCallFailedEvent):
        call.end(event.error, "tool_error", metadata=_metadata(event))
    else:
        call.end({"response": event.response, "usage": event.usage}, metadata=_metadata(event))


def _metadata(event: Any) -> dict[str, object]:
    names = ("timestamp", "emission_sequence", "agent_role", "task_id")
    return {name: value for name in names if (value := getattr(event, name)) is not None}


class _ToolRun:
    """One tool call between its two hooks.

    The second hook gets only the text for the model, which a tool could imitate. So
    the outcome comes from the events of the call, which a sink sees as they are emitted.
    """

    def __init__(self, call: Call, context: Any) -> None:
        self.call = call
        self._input = context.tool_input  # held, so that its identity is not reused
        self._input_before = encode(context.tool_input)
        self._scope = get_current_parent_id()
        # CrewAI refuses a call parsed from text that repeats the last, without an event.
        last = getattr(getattr(context.agent, "tools_handler", None), "last_used_tool", None)
        self._unstarted_repeat = (
            last is not None
            and sanitize_tool_name(last.tool_name) == context.tool_name
            and last.arguments == context.tool_input
        )
        self._blocked = False
        self._failure: object = None
        tool = getattr(context.tool, "_original_tool", None) or context.tool
        limit = getattr(tool, "max_usage_count", None)
        self._used_up = limit is not None and getattr(tool, "current_usage_count", 0) >= limit
        self._sink = add_stream_sink(self._see)

    def _see(self, source: object, event: Any) -> None:
        own = event.parent_event_id == self._scope or (
            self._scope is not None and event.started_event_id == self._scope
        )
        if not own or isinstance(source, BaseLLM):  # it is from something that the tool started
            return
        if event.type == "hook_dispatched" and event.interception_point == "pre_tool_call":
            self._blocked = event.outcome == "aborted"
        elif event.type == "tool_usage_started":
            self._unstarted_repeat = False
        elif event.type == "tool_usage_error":
            self._failure = event.error
        elif event.type == "tool_usage_finished":  # CrewAI's own retry may have succeeded
            self._failure = event.failure

    def end(self, context: Any) -> None:
        reset_stream_sinks(self._sink)
        result = context.raw_tool_result
        outcome: Outcome = "ok"
        if self._blocked or self._used_up or self._unstarted_repeat:
            outcome = "denied"
        elif context.tool is None:
            outcome = "protocol_error"
        elif isinstance(result, ToolFailure):
            outcome = "tool_error"
        elif self._failure is not None:
            outcome, result = "tool_error", self._failure
        # A later hook may have rewritten the input.
        changed = encode(self._input) != self._input_before
        self.call.end(result, outcome, metadata={"args": self._input} if changed else None)
