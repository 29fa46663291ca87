"""Interrupts, and finding again what they left paused."""

import logging
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from .._arguments import alike, plain
from .._errors import Error, NotRecorded
from .._outcome import Outcome
from .._tables import trim
from . import _asks
from ._messages import asks_for, messages_in, passes_over_calls
from ._runs import NAMESPACE, Run, claim, drain

log = logging.getLogger("dsm")

# The threads that this process paused. New input on these is looked up whatever their state.
# Each has the name of its graph, and the outermost run in which that paused.
_paused_here: dict[tuple[Hashable, str], tuple[str, UUID]] = {}
# What is paused on each thread, by intent, where the trail is a collector's and cannot be read.
_unreadable: dict[tuple[Hashable, str], dict[str, "Paused"]] = {}
_MAX_THREADS = 4096


@dataclass(eq=False)
class Paused:
    """An intent whose latest result is "paused"."""

    intent: str
    action: str
    args: object
    metadata: dict[str, Any]

    @property
    def started(self) -> bool:
        return "node" in self.metadata or "run_id" in self.metadata  # the first release's name

    def ask(self, run: Run) -> _asks.Ask:
        call_id = self.metadata.get("tool_call_id")
        metadata = run.inside(call_id)
        return _asks.Ask(
            call_id, self.action, self.args, metadata, None, self.intent, in_graph=True
        )


@dataclass(eq=False)
class Thread:
    """One run of a graph on a thread, which the runs inside it share."""

    id: str
    #: The metadata that says what it was resumed with.
    answer: dict[str, object] = field(default_factory=dict)
    #: That answer if it is text, until a model is sent it as a person's message.
    said: str | None = None
    #: Newest first.
    paused: list[Paused] = field(default_factory=list)
    loaded: bool = False
    #: Whether a node has started.
    begun: bool = False
    #: Whether it is known to go on from what is paused. Graphs may share a thread ID.
    continues: bool = False

    def watcher(
        self, session: Hashable, action: str, args: object, metadata: dict[str, Any]
    ) -> Callable[[str, Outcome], None]:
        """Returns what keeps an action in memory for as long as it is paused."""
        key, args = (session, self.id), plain(args)

        def watch(intent: str, outcome: Outcome) -> None:
            if outcome == "paused":
                paused = Paused(intent, action, args, metadata)
                _unreadable.setdefault(key, {}).setdefault(intent, paused)
                trim(_unreadable, _MAX_THREADS)
            else:
                _unreadable.get(key, {}).pop(intent, None)

        return watch


def load(run: Run, *, resuming: bool) -> None:
    """Asks the repository what is paused, since that may have happened in another process."""
    thread = run.thread
    if not thread:
        return
    thread.continues |= resuming
    graph, paused_in = _paused_here.get((run.trail, thread.id), (None, None))
    if not thread.loaded and (resuming or (graph == run.name and paused_in != run.top().id)):
        thread.loaded = True
        try:
            thread.paused = _read(run, thread.id)
        except Error as error:
            log.warning("dsm: resumed calls are recorded as new ones: %s", error)


def _read(run: Run, thread: str) -> list[Paused]:
    client = run.recorder.client
    if client._program.is_remote:
        return list(_unreadable.get(((run.trail, run.session), thread), {}).values())[::-1]
    last: dict[str, object] = {}
    for result in client.log(run.recorder.shard, session_id=run.session, type="result"):
        if result.get("links"):
            last.setdefault(result["links"][0], (result.get("content") or {}).get("outcome"))
    intents = [client.show(intent) for intent in last if last[intent] == "paused"]
    return [
        Paused(i["id"], i["content"]["action"], i["content"].get("args"), i["metadata"])
        for i in intents
        if not i.get("erased") and (i.get("metadata") or {}).get("thread_id") == thread
    ]


def note_pause(run: Run) -> None:
    if run.thread:
        _paused_here[run.trail, run.thread.id] = (run.name, run.top().id)
        trim(_paused_here, _MAX_THREADS)


def take(run: Run, action: str, args: object) -> Paused | None:
    """Returns the paused action that a run takes up again, in the place where it had started."""
    paused = run.thread.paused if run.thread else []
    for each in list(paused):
        here = each.metadata.get(NAMESPACE) == run.place.get(NAMESPACE)
        if not (each.started and here and each.action == action):
            continue
        # A node runs again from its start, so without a call ID only the arguments tell.
        if run.call_id:
            same = each.metadata.get("tool_call_id") == run.call_id
        else:
            same = alike(each.args, plain(args))
        if same and claim(paused, each):
            return each
    return None


def enter_node(node: Run) -> None:
    """Takes up what was paused in a node, and in its graph before any tool started."""
    if not node.thread or not node.parent:
        return
    if node.recorded and not node.thread.begun:
        node.thread.begun = True
        if not node.thread.loaded and passes_over_calls(list(messages_in(node.inputs))):
            load(node, resuming=True)
    node.thread.continues = node.thread.continues or _knows(node, node.thread.paused)
    restored: set[str] = set()
    for each in list(node.thread.paused) if node.thread.continues else ():
        if each.started or _graph_of(each.metadata) != _graph_of(node.place):
            continue
        if claim(node.thread.paused, each):
            ask = each.ask(node)
            if ask.id in restored:  # an earlier turn's
                ask.settle(node, "cancelled", _asks.PASSED_OVER)
            else:
                node.parent.asks.append(ask)
            if ask.id:
                restored.add(ask.id)
    if own := take(node, "node:" + node.name, None):
        node.call = node.action(own.action, None, node.metadata() | node.thread.answer)
        with suppress(NotRecorded):  # strict mode stops calls, and a node is none
            node.call._resume(own.intent, runs=False)


def pause_node(node: Run, questions: list[Any]) -> None:
    """Makes an action of a node that asks a question of its own, when no call waits for it."""
    inner = {getattr(question, "id", None) for question in node.questions or ()}
    own = any(getattr(question, "id", None) not in inner for question in questions)
    if own and not node.call and not _asks.waiting(node):
        node.call = node.action("node:" + node.name, None, node.metadata())


def questions_for(ask: _asks.Ask, questions: list[Any]) -> list[Any]:
    """Returns the interrupts that name a call, or else all."""
    values = [(question, getattr(question, "value", None)) for question in questions]
    named = [q for q, v in values if isinstance(v, dict) and v.get("tool_call_id") == ask.id]
    return named or questions


def is_bad_answer(error: object) -> bool:
    """Reports whether an answer did not fit its question's schema, so that the question stands."""
    return getattr(error, "_langgraph_invalid_resume", False) is True


def finish(graph: Run) -> None:
    """Closes what was paused on a thread whose graph has come to its end without it."""
    if graph.thread:
        _paused_here.pop((graph.trail, graph.thread.id), None)
        for each in drain(graph.thread.paused):
            each.ask(graph).settle(graph, "cancelled", _asks.PASSED_OVER)


def _knows(node: Run, paused: list[Paused]) -> bool:
    """Reports whether a node is one that paused, or has a paused call in its state."""
    return any(
        each.action == "node:" + node.name
        or any(asks_for(m, each.metadata.get("tool_call_id")) for m in messages_in(node.inputs))
        for each in list(paused)
    )


def _graph_of(place: dict[str, Any]) -> str:
    return str(place.get(NAMESPACE, "")).rpartition("|")[0]
