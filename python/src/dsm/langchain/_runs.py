"""The tree of the runs that are under way.

Callbacks come from many threads. There is no lock, which a fork could inherit held:
whatever two of them may want is claimed by one atomic operation on a list or a dict.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from uuid import UUID

from .._recorder import Call, Recorder
from .._scope import Scope, described, serials
from .._tables import trim
from .._values import members

if TYPE_CHECKING:
    from ._asks import Ask
    from ._pauses import Thread
    from ._tools import Attempt

Kind = Literal["chain", "node", "tool", "model", "retriever"]
T = TypeVar("T")

NAMESPACE = "langgraph_checkpoint_ns"
_MAX_FAILURES = 256


@dataclass(frozen=True)
class Failure:
    """An exception on its way up."""

    error: BaseException
    #: Where it was raised.
    origin: Run
    #: Whether an entry already counts it.
    counted: bool


@dataclass(eq=False)
class Run:
    id: UUID
    kind: Kind
    name: str
    parent: Run | None
    #: The handler that records it, its recorder, and what handlers that write alike share.
    owner: object
    recorder: Recorder
    trail: Hashable
    session: str
    #: LangGraph's thread, node and namespace.
    place: dict[str, str]
    #: The `dsm.session` that it is in.
    scope: Scope | None = None
    #: The tags and the metadata that its caller configured.
    tags: list[str] = field(default_factory=list)
    config: dict[str, object] = field(default_factory=dict)
    serial: int = field(default_factory=lambda: next(serials))
    began: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    agent: str | None = None
    thread: Thread | None = None
    #: Whether an entry bears its ID.
    recorded: bool = False
    over: bool = False
    children: set[Run] = field(default_factory=set)
    failures: deque[Failure] = field(default_factory=lambda: deque(maxlen=_MAX_FAILURES))

    #: Its input, while its "run_start" waits for its session to be known.
    opening: list[object] = field(default_factory=list)
    #: The action that it is, if it is one, and what that action's result is to say.
    call: Call | None = None
    call_id: str | None = None
    notes: dict[str, object] = field(default_factory=dict)
    #: The calls that a model inside it asked for, and that nothing has taken up yet.
    asks: list[Ask] = field(default_factory=list)
    #: What it waits for, if it or a run inside it was interrupted.
    questions: list[Any] | None = None

    #: The input of a node, or the arguments of a tool.
    inputs: object = None

    # Of a node: the IDs of the calls that were asked for or taken up in it.
    asked: set[str | None] = field(default_factory=set)
    taken: set[str | None] = field(default_factory=set)
    #: Whether it is a node of create_agent, in which every tool that runs is reported.
    prebuilt: bool = False

    #: Of a tool: whether a decorated function has been taken for it.
    entered: bool = False

    # Of a model, if it is recorded: its name, and what its stream has told so far.
    model: str | None = None
    shown: list[str] = field(default_factory=list)
    deltas: list[str] = field(default_factory=list)
    usage: Any = None
    #: The replies of the models that ran beside it, one of which it may pass on.
    inner: list[object] = field(default_factory=list)

    # Of a graph.
    is_graph: bool = False
    step: object = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def outermost(self) -> bool:
        """Whether it is the outermost run of its session."""
        return self.parent is None or self.parent.session != self.session

    def lineage(self) -> Iterator[Run]:
        """Yields it and the runs around it, innermost first."""
        run: Run | None = self
        while run:
            yield run
            run = None if run.outermost else run.parent

    def top(self) -> Run:
        *_, outermost = self.lineage()
        return outermost

    def conversation(self) -> Iterator[Run]:
        """The same, up to the nearest tool around it: an agent in a tool has its own calls."""
        for run in self.lineage():
            yield run
            if run.kind == "tool" and run is not self:
                return

    def nodes(self) -> Iterator[Run]:
        return (run for run in self.conversation() if run.kind == "node")

    def text_so_far(self) -> str:
        """A model may report one stream both as tokens and as the deltas of content blocks."""
        return "".join(self.deltas or self.shown)

    def in_tool(self) -> bool:
        """Reports whether a tool started it, in whichever session."""
        around = self.parent
        while around and around.kind != "tool":
            around = around.parent
        return around is not None

    def nearest_entry(self) -> Run | None:
        return next((run for run in self.lineage() if run.recorded), None)

    def metadata(self) -> dict[str, object]:
        """Returns the metadata of an entry that stands for it."""
        around = self.parent.nearest_entry() if self.parent and not self.outermost else None
        found = self.labels(node=self.id, parent=around and around.id, tool_call_id=self.call_id)
        tags, config = (around.tags, around.config) if around else ([], {})
        own = {
            "tags": [tag for tag in self.tags if tag not in tags],
            "config": {k: v for k, v in self.config.items() if config.get(k) is not v},
        }
        return found | {name: value for name, value in own.items() if value}

    def inside(self, call_id: str | None = None) -> dict[str, object]:
        """Returns the metadata of an entry for something that happened in it."""
        around = self.nearest_entry()
        return self.labels(parent=around and around.id, tool_call_id=call_id)

    def labels(self, **ids: object) -> dict[str, object]:
        found = ids | {"agent": self.agent} | self.place
        return {name: str(value) for name, value in found.items() if value is not None}

    def event(self, type: str, content: object, metadata: dict[str, object] | None = None) -> None:
        given = self.metadata() if metadata is None else metadata
        self.recorder._event(self.session, type, content, described(self.scope, given) or None)

    def action(self, name: str, args: object, metadata: dict[str, object]) -> Call:
        call = Call(self.recorder, self.session, name, args, described(self.scope, metadata))
        if self.thread and self.recorder.client._program.is_remote:
            call._watcher = self.thread.watcher((self.trail, self.session), name, args, metadata)
            if call_id := metadata.get("tool_call_id"):
                key = f"{self.thread.id}\n{name}\n{call_id}"
                call._pairing = members({"call_id": key, "resumes": self.thread.continues})
        return call

    def model_call(
        self, model: object, text: str, usage: Mapping[str, int], notes: dict[str, Any]
    ) -> None:
        metadata = described(self.scope, self.metadata() | notes)
        self.recorder._model_call(self.session, model, text, usage, metadata)

    def failure(self, error: BaseException) -> Failure:
        """Traces an exception of this run to the run inside it that raised it, or its cause."""
        causes: list[BaseException] = []
        cause: BaseException | None = error
        while cause is not None and not any(cause is seen for seen in causes):
            causes.append(cause)
            cause = cause.__cause__
        for known in reversed(self.failures.copy()):
            if any(known.error is cause for cause in causes):
                return Failure(error, known.origin, known.counted)
        return Failure(error, self, counted=False)


def claim(items: list[T], item: T) -> bool:
    """Removes an item, and reports whether this thread was the one that did."""
    try:
        items.remove(item)
    except ValueError:
        return False
    return True


def drain(items: list[T]) -> list[T]:
    return [item for item in list(items) if claim(items, item)]


class Runs:
    """Finds a run by its ID. LangChain does not report every end, so the oldest are given up."""

    def __init__(self, size: int = 50_000, stragglers: int = 1_000) -> None:
        self._size, self._max_stragglers = size, stragglers
        self._live: dict[tuple[Hashable, UUID | None], Run] = {}
        # Those that have outlived their parents.
        self._stragglers: dict[Run, Run] = {}

    def __len__(self) -> int:
        return len(self._live)

    def get(self, trail: Hashable, run_id: UUID | None) -> Run | None:
        return self._live.get((trail, run_id))

    def add(self, run: Run) -> bool:
        """Reports whether the run is new."""
        if self._live.setdefault((run.trail, run.id), run) is not run:
            return False
        if run.parent:
            run.parent.children.add(run)
        for old in trim(self._live, self._size):
            self._give_up(old)
        return True

    def take(self, trail: Hashable, run_id: UUID) -> Run | None:
        """Returns a run that has ended, to the first who asks."""
        if run := self._live.pop((trail, run_id), None):
            self._unlink(run)
            self._stragglers.update({child: child for child in run.children.copy()})
            for old in trim(self._stragglers, self._max_stragglers):
                if self._live.pop((old.trail, old.id), None):
                    self._give_up(old)
        return run

    def _unlink(self, run: Run) -> None:
        run.over = True
        self._stragglers.pop(run, None)
        if run.parent:
            run.parent.children.discard(run)

    def _give_up(self, run: Run) -> None:
        self._unlink(run)
        if run.call:
            run.call.end("LangChain did not report how it ended", "unknown")
        elif run.model:
            run.model_call(run.model, run.text_so_far(), {}, {"incomplete": "unknown"})
