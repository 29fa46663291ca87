"""Listens to CrewAI's hooks and to its event bus."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from crewai import hooks
from crewai.events import crewai_event_bus
from crewai.events.event_bus import is_replaying
from crewai.events.types import (
    agent_events,
    crew_events,
    flow_events,
    llm_events,
    tool_usage_events,
)
from crewai.hooks.dispatch import HookAborted
from crewai.llms.base_llm import BaseLLM

from .. import _scope
from .._dialogue import Message, question_in
from .._errors import Stopped
from .._harmless import harmless
from .._recorder import Recorder
from . import _milestones
from ._models import ModelCalls, messages_of
from ._nesting import follow_runs, is_outermost, metadata_of_event, parent_node, running_call
from ._tools import ToolRun, metadata_of, passed_no_hook

_TOOL_ENDS = (tool_usage_events.ToolUsageFinishedEvent, tool_usage_events.ToolUsageErrorEvent)
_RUN_FAILURES = (
    crew_events.CrewKickoffFailedEvent,
    agent_events.LiteAgentExecutionErrorEvent,
    flow_events.FlowFailedEvent,
)

_MAX_RUNNING, _MAX_FAILURES = 10_000, 256


class _Failed(NamedTuple):
    """An action that failed lately, and that may be why a task or a kickoff does."""

    task_id: str | None
    #: The text by which an error shows it.
    text: str
    call: object
    session: str


class Listener:
    """Records every crew and flow of this process, from now until `close`.

    Tool calls, native or not, are recorded through CrewAI's hooks, before they run.
    Kickoffs, tasks, methods and, unless `models` is false, model calls come from its
    event bus, which delivers them a little later and in any order.
    """

    def __init__(self, recorder: Recorder | None = None, *, models: bool = True) -> None:
        self.recorder = recorder or Recorder(source="crewai")
        # By the identity of their input, which is all that a call's two hooks share.
        self._running: dict[int, ToolRun] = {}
        self._models = ModelCalls(self.recorder)
        self._failed: deque[_Failed] = deque(maxlen=_MAX_FAILURES)

        self._with_models = models

        handlers: list[tuple[Any, Any]] = [
            *((kind, self._on_milestone) for kind in _milestones.FIELDS),
            *((kind, self._on_answer) for kind in _milestones.PROMPTS),
            *((kind, self._on_tool_end) for kind in _TOOL_ENDS),
            *((kind, self._on_run_failure) for kind in _RUN_FAILURES),
            (tool_usage_events.ToolFailureDetectedEvent, self._on_tool_failure),
            (llm_events.LLMCallStartedEvent, self._on_model_start),
        ]
        if models:
            handlers += [
                (llm_events.LLMStreamChunkEvent, lambda _, event: self._models.streamed(event)),
                (llm_events.LLMCallCompletedEvent, lambda _, event: self._models.completed(event)),
                (llm_events.LLMCallFailedEvent, self._on_model_failure),
            ]
        self._handlers = [(kind, _for_the_bus(handler)) for kind, handler in handlers]
        for kind, handler in self._handlers:
            crewai_event_bus.register_handler(kind, handler)
        hooks.register_before_tool_call_hook(self._before_tool)
        hooks.register_after_tool_call_hook(self._after_tool)
        _scope.locators.append(self._locate)

    def close(self) -> None:
        """Stops recording, once the events on their way are written."""
        hooks.unregister_before_tool_call_hook(self._before_tool)
        hooks.unregister_after_tool_call_hook(self._after_tool)
        for kind, handler in self._handlers:
            crewai_event_bus.off(kind, handler)
        crewai_event_bus.flush()
        if self._locate in _scope.locators:
            _scope.locators.remove(self._locate)
        for run in list(self._running.values()):
            run.end()

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _locate(self) -> _scope.Around | None:
        call, parent = running_call(), parent_node()
        if call and (run := self._running.get(call.call)):
            return run.around(call, parent)
        if parent is None:
            return None
        session = self.recorder._session_id()
        return _scope.Around(-1, self.recorder, session, _scope.current(), parent, lambda *_: False)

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
            metadata = metadata_of(context, parent_node())
            call = self.recorder._action(context.tool_name, context.tool_input, metadata)
            call.end(context.tool_result, "denied" if blocked else "unknown")

    def _ended(self, run: ToolRun) -> None:
        self._running.pop(id(run.context.tool_input), None)
        if run.outcome in ("tool_error", "protocol_error"):
            context = run.context
            task = getattr(context.task, "id", None)
            self._note_failed_tool(task, context.tool_name, context.tool_input)

    def _note_failed_tool(self, task: object, name: str, args: object) -> None:
        call = {"action": name, "args": args}
        self._note_failure(task, f"Tool '{name}' failed", call)

    def _note_failure(self, task: object, text: str, call: object = None) -> None:
        session = self.recorder._session_id()
        self._failed.append(_Failed(str(task) if task else None, text, call, session))

    def _cause(self, source: object, event: Any) -> _Failed | None:
        """Returns the failed action behind the error of a task, a crew or an agent."""
        ids = {str(task.id) for task in getattr(source, "tasks", [])} | {event.task_id} - {None}
        session = self.recorder._session_id()
        for failed in reversed(self._failed.copy()):
            near = failed.task_id is None or failed.task_id in ids or not ids
            texts = sorted((failed.text, str(event.error)), key=len)
            if near and failed.session == session and texts[0] and texts[0] in texts[1]:
                return failed
        return None

    def _on_milestone(self, source: object, event: Any) -> None:
        content, metadata = _milestones.content_of(event), metadata_of_event(event)
        if "error" in content and (cause := self._cause(source, event)) and cause.call:
            # An error may quote an argument, which the redactor knows only by its name.
            content["call"] = cause.call
        if "parent" not in metadata and (name := question_in(content.get("inputs"))):
            self._hear(event, [Message("user", content["inputs"][name])])
            content["inputs"] = {k: v for k, v in content["inputs"].items() if k != name}
        elif "parent" not in metadata and event.type == "lite_agent_execution_started":
            self._hear(event, messages_of(event.messages))
        self.recorder._note(event.type, content, metadata)

    def _on_answer(self, _: object, event: Any) -> None:
        said = getattr(event, _milestones.PROMPTS[type(event)])
        if said and getattr(event, "role", "user") == "user":
            self._hear(event, [Message("user", said)])

    def _hear(self, event: Any, messages: list[Message]) -> None:
        """Records what a person has added to some messages."""
        metadata = metadata_of_event(event)
        metadata.pop("node", None)
        for prompt in self._models.dialogue().prompts(messages):
            self.recorder._note("prompt", prompt.as_prompt(), metadata)

    def _on_tool_failure(self, _: object, event: Any) -> None:
        if passed_no_hook(event):
            self._note_failed_tool(event.task_id, event.tool_name, event.tool_args)
            metadata = metadata_of_event(event, is_late=False)  # since nothing ran
            call = self.recorder._action(event.tool_name, event.tool_args, metadata)
            call._write_intent(call._metadata)
            call.end(event.failure, "protocol_error")

    def _on_tool_end(self, source: object, event: Any) -> None:
        """Records a function that a model object ran by itself, which passes no hook."""
        if isinstance(source, BaseLLM):
            call = self.recorder._action(event.tool_name, event.tool_args, metadata_of_event(event))
            if hasattr(event, "error"):
                call.end(event.error, "tool_error")
            else:
                call.end(event.output)

    def _on_model_start(self, _: object, event: Any) -> None:
        if is_outermost(event) and not (event.agent_id or running_call()):
            self._hear(event, messages_of(event.messages))  # its caller is no agent
        if self._with_models:
            self._models.started(event)

    def _on_model_failure(self, _: object, event: Any) -> None:
        self._note_failure(event.task_id, event.error)
        self._models.failed(event)

    def _on_run_failure(self, source: object, event: Any) -> None:
        """Counts a kickoff that raised, unless an entry does: its cause, or a tool around it."""
        if running_call() or self._cause(source, event):
            return
        content = {"message": str(event.error) or type(event.error).__name__}
        for task in getattr(source, "tasks", []):
            if task.start_time and task.output is None:
                content.setdefault("node", task.name or task.description)
        if parent_node(event):  # the flow around it may fail for the same reason
            self._note_failure(None, content["message"])
        self.recorder._note("error", content, metadata_of_event(event))


def _for_the_bus(handle: Callable[[object, Any], None]) -> Callable[[object, Any], None]:
    @harmless
    def handler(source: object, event: Any) -> None:
        is_machinery = _milestones.is_machinery(source) and isinstance(event, flow_events.FlowEvent)
        if not (is_replaying() or is_machinery):
            follow_runs(source, event)
            handle(source, event)

    return handler
