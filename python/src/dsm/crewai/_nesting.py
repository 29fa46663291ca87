"""Finds the entry that another is under: a tool call, a task, a crew or a flow's method."""

import threading
import uuid
from contextvars import ContextVar, copy_context
from datetime import datetime
from typing import Any

from crewai.events.event_context import pop_event_scope

from .._dialogue import late
from .._scope import serials

# The scopes that have an entry. A flow's is left out, since CrewAI runs each agent as one.
NODES = (
    "crew_kickoff_started",
    "task_started",
    "lite_agent_execution_started",
    "method_execution_started",
)


class Trace:
    """What a context keeps of a tool call."""

    def __init__(self, call: int = 0) -> None:
        self.call = call
        self.node, self.serial = str(uuid.uuid4()), next(serials)
        self.outer, self.parent = running_call(), parent_node()
        self.outside = {scope for scope, _ in _scopes()}
        #: The failure that CrewAI will announce for it.
        self.failure: object = None
        self.unknown_tool: str | None = None


# The latest call, and whether it is running. The bus gives a handler the context in which
# its event was emitted.
latest: ContextVar[tuple[Trace, bool] | None] = ContextVar("dsm_crewai_call", default=None)


def running_call() -> Trace | None:
    if known := latest.get():
        trace, running = known
        return trace if running else trace.outer
    return None


# A run that fails may leave its scope open in its thread for good, so ends are tracked here.
_RUNS = ("crew_kickoff", "flow", "lite_agent_execution")
_MAX_REMEMBERED = 10_000
_runs: dict[str, tuple[str, int]] = {}
_ended: dict[str, datetime] = {}
_remembering = threading.Lock()


def _scopes(event: Any = None) -> list[tuple[str, str]]:
    """Returns the ID and type of each scope that is open now or at an event, innermost first."""
    stack = copy_context().run(lambda: list(iter(pop_event_scope, None)))
    return [
        (scope, kind)
        for scope, kind in stack
        if (end := _ended.get(scope)) is None or (event is not None and event.timestamp <= end)
    ]


def follow_runs(source: object, event: Any) -> None:
    """Notes the start of a run, and at its end the scopes that it has left open."""
    kind, _, stage = event.type.rpartition("_")
    if kind not in _RUNS:
        return
    with _remembering:
        if stage == "started":
            _runs[event.event_id] = kind, id(source)
        elif stage in ("completed", "finished", "failed", "error"):
            scopes = [scope for scope, _ in _scopes()]
            for depth, scope in enumerate(scopes):
                if _runs.get(scope) == (kind, id(source)):
                    _ended.update(dict.fromkeys(scopes[: depth + 1], event.timestamp))
                    break
        for remembered in (_runs, _ended):
            while len(remembered) > _MAX_REMEMBERED:
                del remembered[next(iter(remembered))]


def is_outermost(model_call: Any) -> bool:
    return all(kind == model_call.type for _, kind in _scopes(model_call))


def parent_node(event: Any = None) -> str | None:
    call = running_call()
    # Nothing comes between a flow and its methods or messages.
    is_flows = event is not None and event.type.startswith(("method_execution_", "conversation_"))
    for scope, kind in _scopes(event):
        if call and scope in call.outside:
            break
        has_entry = kind in NODES or (is_flows and kind == "flow_started")
        if has_entry and scope != getattr(event, "event_id", None):
            return scope
    return call.node if call else None


def metadata_of_event(event: Any, *, is_late: bool = True) -> dict[str, object]:
    names = ("timestamp", "emission_sequence", "agent_role", "task_id")
    found = {name: getattr(event, name) for name in names}
    found |= {"agent": event.agent_role, "parent": parent_node(event)}
    if event.type in (*NODES, "flow_started"):
        found["node"] = event.event_id
    if is_late:
        found |= late(event.timestamp)
    return {name: value for name, value in found.items() if value is not None}
