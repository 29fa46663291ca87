"""Turns LangChain's callbacks into the beginnings and ends of runs."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import var_child_runnable_config

from .. import _scope
from .._arguments import passed_on
from .._dialogue import Message
from .._errors import Stopped
from .._harmless import harmless, stopping
from .._outcome import Outcome, of_exception
from .._recorder import Recorder
from . import _asks, _chains, _history, _models, _pauses, _tools
from ._messages import messages_in
from ._runs import NAMESPACE, Kind, Run, Runs

if TYPE_CHECKING:
    Base = BaseCallbackHandler
else:
    try:  # LangGraph reports interrupts only to handlers of this class
        from langgraph.callbacks import GraphCallbackHandler as Base
    except ImportError:
        Base = BaseCallbackHandler

Event = dict[str, Any]

# One table for the process, so that a run which reaches two like handlers counts once.
_runs = Runs()

# What the frameworks add to a config's metadata and tags.
_OWN = ("ls_", "lc_", "langgraph_", "checkpoint_", "thread_id", "__")
_OWN_TAGS = ("seq:step:", "graph:step:", "map:key:", "langsmith:")


class Handler(Base):
    """Records each call of a tool, a retriever and, unless `models` is false, a model.

    One handler serves sync and async runs on any number of threads. A LangGraph
    `thread_id` is the session, unless `dsm.session` or the recorder gives one.
    """

    def __init__(self, recorder: Recorder | None = None, *, models: bool = True) -> None:
        self.recorder = recorder or Recorder(source="langchain")
        # An async handler could not do this: in a sync run its exception is only logged.
        self.raise_error = True
        self._models = models
        self._trail = (self.recorder._settings(), models)

    @stopping
    def on_tool_start(self, serialized: Event, input_str: str, **event: Any) -> None:
        if run := self._enter("tool", serialized, event):
            run.recorded, run.call_id = True, event.get("tool_call_id")
            args = input_str if event.get("inputs") is None else event["inputs"]
            self._ahead(run, lambda: _tools.begin(run, args))

    @harmless
    def on_chat_model_start(self, serialized: Event, messages: Any, **event: Any) -> None:
        if run := self._enter("model", serialized, event):
            self._read_answers(run, messages)
            self._begin_model(run, [_history.plain(m) for m in messages[0]], event)

    @harmless
    def on_llm_start(self, serialized: Event, prompts: list[str], **event: Any) -> None:
        if run := self._enter("model", serialized, event):
            self._read_answers(run, [])
            self._begin_model(run, [Message("user", prompt) for prompt in prompts], event)

    @harmless
    def on_llm_new_token(self, token: object, **event: Any) -> None:
        if (run := _runs.get(self._trail, event["run_id"])) and run.owner is self and run.model:
            _models.hear_token(run, token, event.get("chunk"))

    @harmless
    def on_stream_event(self, event: Any, **ids: Any) -> None:
        if (run := _runs.get(self._trail, ids["run_id"])) and run.owner is self and run.model:
            _models.hear_event(run, event)

    @stopping
    def on_retriever_start(self, serialized: Event, query: str, **event: Any) -> None:
        if run := self._enter("retriever", serialized, event):
            self._begin(run, "retriever:" + run.name, {"query": query})

    @harmless
    def on_chain_start(self, serialized: Event, inputs: Any, **event: Any) -> None:
        is_node = _chains.is_node(event, _runs.get(self._trail, event.get("parent_run_id")))
        if run := self._enter("node" if is_node else "chain", serialized, event):
            _chains.begin(run, inputs, event)

    @harmless
    def on_chain_end(self, outputs: Any, **event: Any) -> None:
        self._end("ok", outputs, event)

    @harmless
    def on_tool_end(self, output: Any, **event: Any) -> None:
        self._end("ok", output, event)

    @harmless
    def on_retriever_end(self, documents: Any, **event: Any) -> None:
        self._end("ok", documents, event)

    @harmless
    def on_llm_end(self, response: Any, **event: Any) -> None:
        if run := _runs.take(self._trail, event["run_id"]):
            if run.model:
                _models.reply(run, response)
            for candidates in response.generations:
                # The caller gets the first.
                if candidates and isinstance(m := getattr(candidates[0], "message", 0), AIMessage):
                    _asks.hear(run, m)
            _chains.end(run, "ok", response)

    @harmless
    def on_chain_error(self, error: BaseException, **event: Any) -> None:
        run = _runs.get(self._trail, event["run_id"])
        if run and type(error).__name__ == "CancelledError":
            self._cancel_inside(run, error)
        self._end(*of_exception(error), event)

    on_tool_error = on_llm_error = on_retriever_error = on_chain_error

    @harmless
    def on_interrupt(self, event: Any) -> None:
        """Hears of every pause of a graph, also one at a breakpoint, which asks nothing."""
        if run := _runs.get(self._trail, event.run_id):
            run.is_graph, run.questions = True, list(event.interrupts)

    @harmless
    def on_resume(self, event: Any) -> None:
        if (run := _runs.get(self._trail, event.run_id)) and run.owner is self:
            _pauses.load(run, resuming=True)

    @harmless
    def on_custom_event(self, name: str, data: Any, **event: Any) -> None:
        run = _runs.get(self._trail, event["run_id"]) or self._new("chain", None, event, None)
        if run.owner is self:
            _chains.announce(run)
            run.event("custom", {"name": name, "data": data}, run.inside())

    def _enter(self, kind: Kind, serialized: Event | None, event: Event) -> Run | None:
        """Returns the run that an event begins, unless it has been heard of."""
        # A chain with fallbacks starts each of them as if it had no parent.
        around = event.get("parent_run_id") or getattr(_callbacks(), "parent_run_id", None)
        if parent := _runs.get(self._trail, around):
            # A batch sets no config, but the steps of a sequence have the sequence's own.
            thread = (event.get("metadata") or {}).get("thread_id")
            _chains.announce(parent, thread if _chains.is_step(event, "seq") else None)
        run = self._new(kind, serialized, event, parent)
        return run if _runs.add(run) else None

    def _new(self, kind: Kind, serialized: Event | None, event: Event, parent: Run | None) -> Run:
        given = event.get("metadata") or {}
        names = ("thread_id", "langgraph_node", NAMESPACE)
        place = {name: str(given[name]) for name in names if given.get(name) not in (None, "")}
        scope, session = _scope.current(), self.recorder.session_id
        if parent and not (scope and scope.overrides(parent.scope)):
            scope, session = parent.scope, parent.session
        if scope:
            session = scope.session.id
        elif not self.recorder._session_given:
            session = place.get("thread_id", session)
        name = str((serialized or {}).get("name") or event.get("name") or "unnamed")
        run = Run(
            event["run_id"], kind, name, parent, self, self.recorder, self._trail, session, place
        )
        run.scope = scope
        run.tags = [tag for tag in event.get("tags") or () if not str(tag).startswith(_OWN_TAGS)]
        run.config = {k: v for k, v in given.items() if not str(k).startswith(_OWN)}
        if parent and not run.outermost:
            run.agent, run.thread = parent.agent, parent.thread
        return run

    def _begin_model(self, run: Run, messages: list[Message], event: Event) -> None:
        _models.hear_prompts(run, messages)
        if self._models:
            run.model = str((event.get("metadata") or {}).get("ls_model_name") or run.name)
            _models.begin(run, messages)

    @harmless
    def _read_answers(self, run: Run, messages: object) -> None:
        """A model that is called again shows what became of the calls it asked for."""
        if node := next(run.nodes(), None):
            _tools.end_attempts(node.parent, node)
        _asks.settle_answered(run, list(messages_in(messages)))

    def _begin(self, run: Run, action: str, args: object) -> None:
        run.recorded, run.call = True, run.action(action, args, run.metadata())
        self._ahead(run, run.call._begin)

    def _ahead(self, run: Run, write: Callable[[], None]) -> None:
        """Writes what must be on record before an action runs."""
        try:
            write()
        except Stopped:
            _runs.take(self._trail, run.id)  # no end follows
            raise

    def _end(self, outcome: Outcome, value: object, event: Event) -> None:
        if run := _runs.take(self._trail, event["run_id"]):
            _chains.end(run, outcome, value, event.get("inputs"))

    def _cancel_inside(self, run: Run, error: BaseException) -> None:
        """A task that is cancelled just as a run in it starts never reports that run's end."""
        for child in run.children.copy():
            self._cancel_inside(child, error)
            self._end("cancelled", error, {"run_id": child.id})


def _callbacks() -> object:
    """Returns those of the config that LangChain sets for the code of a run."""
    return (var_child_runnable_config.get() or {}).get("callbacks")


def _locate() -> _scope.Around | None:
    callbacks = _callbacks()
    for handler in getattr(callbacks, "handlers", ()):
        run_id = getattr(callbacks, "parent_run_id", None)
        if isinstance(handler, Handler) and (run := _runs.get(handler._trail, run_id)):
            return _around(run)
    return None


def _around(run: Run) -> _scope.Around:
    def stands_for(action: str, args: Mapping[str, object]) -> bool:
        is_it = run.kind == "tool" and action == run.name and passed_on(run.inputs, args)
        is_first, run.entered = not run.entered, run.entered or is_it
        return is_it and is_first

    _chains.announce(run)
    entry = run.nearest_entry()
    node = str(entry.id) if entry else None
    return _scope.Around(run.serial, run.recorder, run.session, run.scope, node, stands_for)


_scope.locators.append(_locate)
