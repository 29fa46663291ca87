"""How a run begins and ends: its own entries, and what it hands to the run around it."""

from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from .._harmless import harmless
from .._outcome import Outcome
from .._values import Snapshot
from . import _asks, _history, _models, _pauses, _tools
from ._messages import is_command, messages_in, tool_outcome
from ._runs import NAMESPACE, Failure, Run, drain


def begin(run: Run, inputs: Any, event: dict[str, Any]) -> None:
    if run.outermost:
        run.agent, run.recorded = run.agent or run.name, True
        # A chain's code may change its input before the entry is due.
        run.opening.append(_copy(inputs))
        if "thread_id" in run.place or run.scope or run.recorder._session_given:
            announce(run)
    if run.kind == "node":
        _begin_node(run, inputs, event)
    elif "thread_id" in run.place and not (run.thread and run.thread.id == run.place["thread_id"]):
        run.thread = _pauses.Thread(run.place["thread_id"])
        if is_command(inputs) and inputs.resume is not None:
            run.thread.answer["answer"] = Snapshot(inputs.resume)
            run.thread.said = inputs.resume if isinstance(inputs.resume, str) else None
        # These are the two inputs with which LangGraph goes on from a checkpoint.
        _pauses.load(run, resuming=inputs is None or is_command(inputs))
    if run.name.endswith("ToolsParser"):
        _asks.forget(run, inputs)


def _copy(inputs: Any) -> object:
    if type(inputs) is dict:
        return {name: list(v) if type(v) is list else v for name, v in inputs.items()}
    return list(inputs) if type(inputs) is list else inputs


def is_step(event: dict[str, Any], of: str) -> bool:
    """Reports whether a run is a step of a "graph" or of a sequence, "seq"."""
    return any(str(tag).startswith(of + ":step:") for tag in event.get("tags") or ())


def is_node(event: dict[str, Any], parent: Run | None) -> bool:
    metadata = event.get("metadata") or {}
    is_task = parent and metadata.get(NAMESPACE) != parent.place.get(NAMESPACE)
    named = metadata.get("langgraph_node") == event.get("name")
    return is_step(event, "graph") or bool(is_task and named)


@harmless
def announce(run: Run, thread: object = None) -> None:
    """Writes a "run_start" that is due.

    Only a graph shows its thread_id to a handler. That of any other chain is in the
    config which it sets for the runs inside it, so its entry waits for the first of them.
    """
    if not run.opening:
        return
    config = var_child_runnable_config.get() or {}
    if getattr(config.get("callbacks"), "parent_run_id", None) == run.id:
        thread = config.get("configurable", {}).get("thread_id") or thread
    if thread and not (run.scope or run.recorder._session_given):
        run.session = str(thread)
    for known in drain(run.opening):
        run.event("run_start", {"name": run.name} | _input(run, known))


def _input(run: Run, inputs: object, *, is_late: bool = False) -> dict[str, object]:
    is_placeholder = isinstance(inputs, dict) and inputs == {"input": ""}  # a stream's
    rest = None if is_placeholder else _history.take_prompts(run, inputs, is_late=is_late)
    return {} if rest is None else {"input": rest}


def _begin_node(node: Run, inputs: object, event: dict[str, Any]) -> None:
    metadata = event.get("metadata") or {}
    step = metadata.get("langgraph_step")
    # A task of the functional API is a node inside a node.
    if (graph := node.parent) and is_step(event, "graph"):
        if graph.step != step:
            _tools.end_attempts(graph)
        graph.is_graph, graph.step = True, step
        node.agent = graph.agent = graph.name
    node.inputs = inputs
    node.prebuilt = metadata.get("ls_integration") == "langchain_create_agent" and (
        node.name in ("model", "tools") or node.name.endswith(("_model", "_agent"))
    )
    if "langsmith:hidden" not in (event.get("tags") or ()):
        node.recorded = True
        node.event("node", {"name": node.name, "step": step})
    _pauses.enter_node(node)


def end(run: Run, outcome: Outcome, value: Any, inputs: object = None) -> None:
    """Ends a run of any kind. `value` is its output, its interrupts or its exception."""
    announce(run)
    _tools.end_attempts(run)
    questions = run.questions if run.is_graph else None
    if outcome == "paused":
        questions = list(value) if isinstance(value, list | tuple) else [value]
        if run.kind == "node":
            _pauses.pause_node(run, questions)
        if run.parent:
            run.parent.questions = (run.parent.questions or []) + questions
    elif outcome == "ok" and run.kind == "node":
        _end_node(run, value)
    elif run.name.endswith("ToolsParser"):
        _asks.forget(run, inputs)

    if run.kind == "model" and outcome != "ok":
        _models.note_unanswered(run)
        if run.model:
            _models.stop(run, outcome)

    _hand_on(run, outcome, value, questions)
    _end_action(run, outcome, value)
    if outcome == "tool_error":
        _fail(run, value)

    if run.is_graph and not any(around.kind == "node" for around in run.lineage()):
        _end_graph(run, outcome, questions)
    if run.kind == "chain" and run.outermost:
        key = {"ok": "output", "tool_error": "error"}.get(outcome, outcome)
        # A stream knows its input only now.
        streamed = {} if inputs is None else _input(run, inputs, is_late=True)
        news = _history.new_output(run, value) if outcome == "ok" else value
        ending = {} if news is None and value is not None else {key: news}
        run.event("run_end", run.notes | ending | streamed)
    run.failures.clear()


@harmless
def _end_node(node: Run, output: object) -> None:
    _tools.end_attempts(node.parent, node)
    messages = list(messages_in(output))
    _asks.hear_output(node, messages)
    _asks.settle_answered(node, messages, output)


def _end_graph(graph: Run, outcome: Outcome, questions: list[Any] | None) -> None:
    """Ends a graph that is no part of another, which returns when it is interrupted."""
    if questions is not None:
        _pauses.note_pause(graph)
        graph.top().notes["paused"] = questions
    elif outcome == "ok" and graph.thread and graph.thread.continues:
        graph.top().notes.pop("paused", None)
        _pauses.finish(graph)


def _end_action(run: Run, outcome: Outcome, value: object) -> None:
    if not run.call:
        return
    if outcome == "tool_error" and _pauses.is_bad_answer(value):
        run.call.end(value, "paused")
        run.call = None  # so the failure is the run's
    elif run.kind == "tool":
        if outcome == "ok":
            outcome = tool_outcome(value, run.call_id)
        _tools.end(run, run.call, outcome, _history.new_result(run, value))
    else:
        run.call.end(value, outcome)


def _hand_on(run: Run, outcome: Outcome, value: object, questions: list[Any] | None) -> None:
    """Passes the open calls to the run around, or records them if nothing there can run them."""
    asks = drain(run.asks)
    for ask in asks if run.kind == "node" else ():
        # Where a resumed graph will look for it.
        ask.in_graph, ask.metadata = True, ask.metadata | run.place
    stops = run.kind == "tool" or (run.is_graph and questions is not None)
    if run.parent and not (run.outermost or stops or run.parent.over):
        _asks.hand_to(run.parent, asks)
        return
    if outcome == "ok" and not stops:  # a model or a chain leaves them to its caller
        _asks.keep_for_caller(run, [ask for ask in asks if not ask.in_graph])
        asks = [ask for ask in asks if ask.in_graph]
    for ask in asks:
        if questions is not None and outcome != "tool_error":
            ask.settle(run, "paused", _pauses.questions_for(ask, questions))
        elif outcome == "ok" and ask.intent:
            ask.settle(run, "cancelled", _asks.PASSED_OVER)
        elif outcome == "ok":
            ask.settle(run, "unknown", _asks.UNANSWERED)
        elif not ask.intent:  # one that was paused still is, in the checkpoint
            limited = type(value).__name__ == "ToolCallLimitExceededError"
            ask.settle(run, "denied" if limited else "cancelled", value)


def _fail(run: Run, error: BaseException) -> None:
    """Sees to it that an exception which ends the outermost run counts as one failure."""
    failure = run.failure(error)
    counted = failure.counted or run.call is not None
    if (run.outermost or run.model) and not counted:
        counted, content = True, {"message": _text(error), "type": type(error).__name__}
        if run.model:
            content["model"] = run.model
        if node := failure.origin.place.get("langgraph_node"):
            content["node"] = node
        run.event("error", content, failure.origin.inside())
    if run.kind == "chain" and run.outermost and failure.origin.kind == "tool":
        # An error may quote an argument, which the redactor knows for a secret only by its name.
        run.notes["call"] = {"action": failure.origin.name, "args": failure.origin.inputs}
    if run.parent:
        run.parent.failures.append(Failure(error, failure.origin, counted or run.outermost))


def _text(error: BaseException) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:  # the exception's own code failed
        return type(error).__name__
