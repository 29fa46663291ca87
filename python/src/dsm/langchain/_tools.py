"""A tool's run as an action: a new one, one that was paused, or another attempt."""

from dataclasses import dataclass

from .._arguments import alike, plain
from .._outcome import Outcome
from .._recorder import Call
from .._values import Snapshot
from . import _asks, _pauses
from ._runs import NAMESPACE, Run, claim


@dataclass(eq=False)
class Attempt:
    """A call that failed in a node. Its result waits while the node may try again."""

    tool: Run
    call: Call
    result: Snapshot


def begin(tool: Run, args: object) -> None:
    tool.inputs = args
    paused = _pauses.take(tool, tool.name, args)
    ask = _asks.take(tool, args)
    if not ask and (attempt := _take_attempt(tool)):
        _retry(tool, attempt, args)
        return

    metadata = tool.metadata()
    intent = paused.intent if paused else ask.intent if ask else None
    if ask and (ask.name != tool.name or not alike(ask.args, plain(args))):
        if intent and ask.name == tool.name:
            tool.notes["args"] = Snapshot(args)
        elif not ask.returned:
            metadata["asked"] = {"action": ask.name, "args": ask.args}
        if ask.intent and ask.name != tool.name:
            # Its intent names a tool that did not run, so the one that does needs its own.
            ask.settle(tool, "denied", {"replaced_by": tool.name})
            intent = None
    if intent and tool.thread:
        metadata |= tool.thread.answer
    tool.call = tool.action(tool.name, args, metadata)
    if intent:
        tool.call._resume(intent)
    else:
        tool.call._begin()


def end(tool: Run, call: Call, outcome: Outcome, result: object) -> None:
    node = next(tool.nodes(), None)
    if outcome == "tool_error" and tool.call_id and node and node.parent:
        attempt = Attempt(tool, call, Snapshot(result))
        node.parent.attempts.append(attempt)
        if not node.over or not claim(node.parent.attempts, attempt):
            return
    call.end(result, outcome, metadata=tool.notes or None)


def end_attempts(graph: Run | None, node: Run | None = None) -> None:
    """Writes the results of the failed calls of a graph, or of one of its nodes."""
    attempts = graph.attempts if graph else []
    for attempt in list(attempts):
        if (not node or _same_task(attempt.tool, node)) and claim(attempts, attempt):
            attempt.call.end(attempt.result, "tool_error", metadata=attempt.tool.notes or None)


def _take_attempt(tool: Run) -> Attempt | None:
    node = next(tool.nodes(), None)
    attempts = node.parent.attempts if node and node.parent else []
    for attempt in list(attempts):
        same = (attempt.tool.call_id, attempt.tool.name) == (tool.call_id, tool.name)
        if same and _same_task(attempt.tool, tool) and claim(attempts, attempt):
            return attempt
    return None


def _retry(tool: Run, attempt: Attempt, args: object) -> None:
    before = attempt.tool.notes.get("attempts")
    tool.notes = attempt.tool.notes | {"attempts": before + 1 if isinstance(before, int) else 2}
    tool.call = attempt.call
    tool.call._retry(attempt.result, tool.name, args, tool.metadata() | {"args": args})


def _same_task(a: Run, b: Run) -> bool:
    return a.place.get(NAMESPACE) == b.place.get(NAMESPACE)
