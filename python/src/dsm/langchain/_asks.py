"""The calls that a model asked for, until a tool starts or something else becomes of them.

A call that starts has its intent written then, with the arguments that really run.
Until then it is an Ask, which each run that ends hands to the run around it.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from .._arguments import alike, plain
from .._errors import NotRecorded
from .._harmless import harmless
from .._outcome import Outcome
from .._tables import trim
from ._messages import answer_to, asks_for, messages_in, server_calls
from ._runs import Run, claim

# The calls that a model returned to its caller, who may run them next, by trail and session.
_returned: dict[tuple[Hashable, str], list["Ask"]] = {}
_MAX_SESSIONS, _MAX_RETURNED = 256, 64
_MAX_OPEN = 10_000

PASSED_OVER = "The conversation went on without it"
UNANSWERED = "The run gave no answer to it"


@dataclass(eq=False)
class Ask:
    id: str | None
    name: str
    args: object
    #: The metadata of its entries. It holds no run, which would keep a recorder's process alive.
    metadata: dict[str, object]
    message_id: str | None = None
    #: Its intent, if an earlier run left it paused.
    intent: str | None = None
    #: Whether it has left a node, so that it is a graph's to answer.
    in_graph: bool = False
    #: Whether it went to the caller, in a session that other callers may share.
    returned: bool = False

    def settle(self, run: Run, outcome: Outcome, result: object, *, late: bool = False) -> None:
        """Records it as an action that no tool's run stands for. If `late`, it may have run."""
        answer = run.thread.answer if self.intent and run.thread else {}
        call = run.action(self.name, self.args, self.metadata | answer)
        if self.intent and outcome == "cancelled":
            call.intent = self.intent  # it was never taken up again
        elif self.intent:
            with suppress(NotRecorded):  # there is nothing to stop
                call._resume(self.intent, runs=False)
        elif not late:
            call._write_intent(call._metadata)
        call.end(result, outcome)

    def note_as_output(self, run: Run) -> None:
        """Records it as the reply that it was, of which the model call has no text."""
        run.event("structured_output", {"name": self.name, "value": self.args}, self.metadata)


@harmless
def hear(run: Run, message: AIMessage) -> None:
    """Takes in the reply of a model, or of a node that got one by other means."""

    def ask(call: Any) -> Ask:
        call_id, name = call.get("id"), call.get("name") or ""
        around = run.parent if run.kind == "model" and run.parent else run
        return Ask(call_id, name, plain(call.get("args")), around.inside(call_id), message.id)

    ids = {call["id"] for call in message.tool_calls + message.invalid_tool_calls}
    for node in run.nodes():
        node.asked |= ids
        node.taken -= ids - run.taken
    for asks, old in _visible(run):
        if old.intent and old.id in ids and claim(asks, old):
            old.settle(run, "cancelled", PASSED_OVER)
    run.asks += [ask(call) for call in message.tool_calls if call["id"] not in run.taken]
    for bad in message.invalid_tool_calls:
        ask(bad).settle(run, "protocol_error", bad.get("error") or "The arguments are not JSON")
    for block, outcome, result in server_calls(message):
        ask(block).settle(run, outcome, result, late=True)


def hear_output(node: Run, messages: list[BaseMessage]) -> None:
    """Takes in the calls that a node added to the conversation with no model of LangChain's."""
    last = messages[-1] if messages else None
    if not isinstance(last, AIMessage) or not last.tool_calls or node.asked or node.taken:
        return
    if any(asks_for(last, ask.id) for _, ask in _visible(node)):
        return
    if not any(m is last or (m.id and m.id == last.id) for m in messages_in(node.inputs)):
        hear(node, last)


def take(tool: Run, args: object) -> Ask | None:
    """Returns the call that a tool's run carries out, if a model asked for it."""
    found = [
        (asks, ask)
        for asks, ask in _visible(tool)
        if (ask.id == tool.call_id if tool.call_id else ask.name == tool.name)
    ]
    if len(found) > 1:
        given = plain(args)
        found.sort(key=lambda pair: (pair[1].name != tool.name, not alike(pair[1].args, given)))
    taken = next((ask for asks, ask in found if claim(asks, ask)), None)
    tool.call_id = tool.call_id or (taken.id if taken else None)
    if tool.call_id:
        for node in tool.nodes():
            node.taken.add(tool.call_id)
        # A caller that reads a stream may start a tool before the reply has ended.
        for sibling in tool.parent.children.copy() if tool.parent and not taken else ():
            if sibling.kind == "model":
                sibling.taken.add(tool.call_id)
    return taken


def waiting(run: Run) -> bool:
    return any(around.asks for around in run.conversation())


def forget(parser: Run, message: object) -> None:
    """Drops the calls that a parser has read: they were the form of a reply, not actions."""
    for asks, ask in _visible(parser):
        if isinstance(message, BaseMessage) and asks_for(message, ask.id) and claim(asks, ask):
            ask.note_as_output(parser)


def hand_to(run: Run, asks: list[Ask]) -> None:
    run.asks += asks
    for ask in run.asks[:-_MAX_OPEN]:
        if claim(run.asks, ask):
            ask.settle(run, "unknown", UNANSWERED)


def keep_for_caller(run: Run, asks: list[Ask]) -> None:
    for ask in asks:
        ask.returned = True
    if asks:
        key = (run.trail, run.session)
        kept = _returned[key] = _returned.pop(key, [])
        kept += asks
        del kept[:-_MAX_RETURNED]
        trim(_returned, _MAX_SESSIONS)


def settle_answered(run: Run, messages: list[BaseMessage], output: object = None) -> None:
    """Records the calls that a node's output or a model's prompt deals with, unstarted."""
    found = [
        (asks, ask, answer_to(ask.id, ask.message_id, messages))
        for asks, ask in _visible(run)
        if ask.id not in run.taken
    ]
    # Call IDs need not be unique, so an answer goes to one call, and by choice to its namesake.
    answered: set[str | None] = set()
    found.sort(key=lambda each: each[2] is not None and each[2].name != each[1].name)
    for asks, ask, answer in found:
        if ask.id in answered or not (answer or _withdrawn(ask, messages)) or not claim(asks, ask):
            continue
        answered.add(ask.id)
        for node in run.nodes():
            node.taken.add(ask.id)
        if not answer:
            ask.settle(run, "denied", "It was removed from the model's reply")
        elif ask.id in run.asked and (structured := _structured(output)):
            if structured[0] is None:
                ask.settle(run, "protocol_error", answer)
            else:
                ask.note_as_output(run)
        else:
            outcome = _outcome(ask, answer, run)
            ask.settle(run, outcome, answer, late=outcome in ("unknown", "tool_error"))


def _visible(run: Run) -> Iterator[tuple[list[Ask], Ask]]:
    """Yields the open calls that a run could deal with, nearest first, each with its list."""
    around = list(run.conversation())
    lists = [each.asks for each in around]
    if not any(each.kind == "tool" for each in around[1:]):
        lists.append(_returned.get((run.trail, run.session), []))
    for asks in lists:
        for ask in list(asks):
            yield asks, ask


def _withdrawn(ask: Ask, messages: list[BaseMessage]) -> bool:
    """Reports whether the reply that held a call now holds neither it nor one in its place."""
    for message in reversed(messages) if ask.message_id else ():
        if message.id == ask.message_id and isinstance(message, AIMessage):
            return not any(c["id"] == ask.id or ask.id is None for c in message.tool_calls)
    return False


def _structured(output: object) -> list[object]:
    """Returns the response of an agent whose model gives it in the form of a tool call."""
    updates: list[Any] = output if isinstance(output, list) else [output]
    states = [u if isinstance(u, dict) else getattr(u, "update", None) for u in updates]
    name = "structured_response"
    return [state[name] for state in states if isinstance(state, dict) and name in state]


def _outcome(ask: Ask, answer: ToolMessage, run: Run) -> Outcome:
    """Judges a call that was answered although no tool started.

    "success" is only the default status of a message, so it is no sign that anything ran.
    """
    if answer.additional_kwargs.get("lc_source") == "hitl_interrupt_decision":
        return "denied"  # rejected, or answered by a person in place of the tool
    if answer.status != "error":
        return "unknown"
    if str(answer.content).startswith(f"Error: {ask.name} is not a valid tool"):
        return "protocol_error"
    # Any other node may have run a plain function.
    return "denied" if ask.intent or run.prebuilt else "tool_error"
