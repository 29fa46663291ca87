"""Listens to CrewAI's hooks and to its event bus."""

from collections import deque
from typing import Any, NamedTuple

from crewai import hooks
from crewai.events import crewai_event_bus
from crewai.events.event_bus import is_replaying
from crewai.events.types import (
    agent_events,
    crew_events,
    llm_events,
    task_events,
    tool_usage_events,
)
from crewai.hooks.dispatch import HookAborted
from crewai.llms.base_llm import BaseLLM

from .._errors import Stopped
from .._recorder import Recorder
from ._models import ModelCalls
from ._tools import ToolRun, metadata_of, parent_run_id, passed_no_hook

# The events that become entries of their own type, and the fields that are kept.
_MILESTONES: dict[Any, tuple[str, ...]] = {
    crew_events.CrewKickoffStartedEvent: ("crew_name", "inputs"),
    crew_events.CrewKickoffCompletedEvent: ("crew_name", "output"),
    crew_events.CrewKickoffFailedEvent: ("crew_name", "error"),
    task_events.TaskStartedEvent: ("task_name", "context"),
    task_events.TaskCompletedEvent: ("task_name", "output"),
    task_events.TaskFailedEvent: ("task_name", "error"),
    tool_usage_events.ToolFailureDetectedEvent: ("tool_name", "tool_args", "failure"),
}
_MODEL_EVENTS = (
    llm_events.LLMCallStartedEvent,
    llm_events.LLMCallCompletedEvent,
    llm_events.LLMCallFailedEvent,
)
_TOOL_ENDS = (tool_usage_events.ToolUsageFinishedEvent, tool_usage_events.ToolUsageErrorEvent)
_RUN_FAILURES = (crew_events.CrewKickoffFailedEvent, agent_events.LiteAgentExecutionErrorEvent)

_MAX_RUNNING, _MAX_FAILURES = 10_000, 256


class _Failed(NamedTuple):
    """An action that failed lately, and that may be why a task or a kickoff does."""

    task_id: str | None
    #: The text by which an error shows it.
    text: str
    call: object = None


class Listener:
    """Records every crew of this process, from now until `close`.

    Tool calls, native or not, are recorded through CrewAI's hooks, before they run.
    Kickoffs, tasks and, unless `models` is false, model calls come from its event
    bus, which delivers them a little later and in any order.
    """

    def __init__(self, recorder: Recorder | None = None, *, models: bool = True) -> None:
        self.recorder = recorder or Recorder(source="crewai")
        # By the identity of their input, which is all that a call's two hooks share.
        self._running: dict[int, ToolRun] = {}
        self._models = ModelCalls(self.recorder)
        self._failed: deque[_Failed] = deque(maxlen=_MAX_FAILURES)

        self._handlers: list[tuple[Any, Any]] = [
            *((kind, self._on_milestone) for kind in _MILESTONES),
            *((kind, self._on_tool_end) for kind in _TOOL_ENDS),
            *((kind, self._on_run_failure) for kind in _RUN_FAILURES),
            *((kind, self._on_model) for kind in _MODEL_EVENTS if models),
            (tool_usage_events.ToolFailureDetectedEvent, self._on_tool_failure),
        ]
        for kind, handler in self._handlers:
            crewai_event_bus.register_handler(kind, handler)
        hooks.register_before_tool_call_hook(self._before_tool)
        hooks.register_after_tool_call_hook(self._after_tool)

    def close(self) -> None:
        """Stops recording, once the events on their way are written."""
        hooks.unregister_before_tool_call_hook(self._before_tool)
        hooks.unregister_after_tool_call_hook(self._after_tool)
        for kind, handler in self._handlers:
            crewai_event_bus.off(kind, handler)
        crewai_event_bus.flush()
        self._models.close()
        for run in list(self._running.values()):
            run.end()

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _before_tool(self, context: Any) -> None:
        if len(self._running) >= _MAX_RUNNING:  # not every end is reported
            next(iter(self._running.copy().values())).end()
        run = self._running[id(context.tool_input)] = ToolRun(self.recorder, context, self._ended)
        try:
            run.call._begin()
        except Stopped as error:  # CrewAI swallows any other exception, and runs the tool
            raise HookAborted(str(error)) from error

    def _after_tool(self, context: Any) -> None:
        if run := self._running.get(id(context.tool_input)):
            run.returned(context)
        else:  # an earlier hook blocked it, or it began before this listener
            blocked = str(context.raw_tool_result).startswith("Tool execution blocked by hook")
            metadata = metadata_of(context, parent_run_id())
            call = self.recorder._call(context.tool_name, context.tool_input, metadata)
            call.end(context.tool_result, "denied" if blocked else "unknown")

    def _ended(self, run: ToolRun) -> None:
        self._running.pop(id(run.context.tool_input), None)
        if run.outcome in ("tool_error", "protocol_error"):
            context = run.context
            task = getattr(context.task, "id", None)
            self._note_failed_tool(task, context.tool_name, context.tool_input)

    def _note_failed_tool(self, task: object, name: str, args: object) -> None:
        call = {"action": name, "args": args}
        self._failed.append(_Failed(str(task) if task else None, f"Tool '{name}' failed", call))

    def _cause(self, source: object, event: Any) -> _Failed | None:
        """Returns the failed action behind the error of a task, a crew or an agent."""
        ids = {str(task.id) for task in getattr(source, "tasks", [])} | {event.task_id} - {None}
        for failed in reversed(self._failed.copy()):
            near = failed.task_id is None or failed.task_id in ids or not ids
            texts = sorted((failed.text, event.error), key=len)
            if near and texts[0] and texts[0] in texts[1]:
                return failed
        return None

    def _on_milestone(self, source: object, event: Any) -> None:
        if is_replaying():
            return
        content = {name: getattr(event, name) for name in _MILESTONES[type(event)]}
        if "error" in content and (cause := self._cause(source, event)) and cause.call:
            # An error may quote an argument, which the redactor knows only by its name.
            content["call"] = cause.call
        self.recorder.event(event.type, content, metadata=_metadata(event))

    def _on_tool_failure(self, _: object, event: Any) -> None:
        if passed_no_hook(event) and not is_replaying():
            self._note_failed_tool(event.task_id, event.tool_name, event.tool_args)
            call = self.recorder._call(event.tool_name, event.tool_args, _metadata(event))
            call._write_intent(_metadata(event))  # not late, since nothing ran
            call.end(event.failure, "protocol_error")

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
        if isinstance(event, llm_events.LLMCallFailedEvent):
            self._failed.append(_Failed(event.task_id, event.error))
        self._models.add(event, _metadata(event))

    def _on_run_failure(self, source: object, event: Any) -> None:
        """Counts a kickoff that raised, unless an action does: its cause, or a tool around it."""
        if is_replaying() or parent_run_id() or self._cause(source, event):
            return
        content = {"message": event.error}
        for task in getattr(source, "tasks", []):
            if task.start_time and task.output is None:
                content.setdefault("node", task.name or task.description)
        self.recorder.event("error", content, metadata=_metadata(event))


def _metadata(event: Any) -> dict[str, object]:
    names = ("timestamp", "emission_sequence", "agent_role", "task_id")
    found = {name: getattr(event, name) for name in names}
    found |= {"agent": event.agent_role, "parent_run_id": parent_run_id()}
    return {name: value for name, value in found.items() if value is not None}
