"""Pairs the events of model calls, which arrive in any order."""

import threading
from dataclasses import dataclass, field
from typing import Any

from crewai.events.types import llm_events

from .._recorder import Call, Recorder

_MAX_CALLS = 1024

Metadata = dict[str, object]


@dataclass
class _Events:
    """What waits under one call ID, which a model that tries again uses again."""

    begun: bool = False
    calls: list[Call] = field(default_factory=list)
    ends: list[tuple[Any, Metadata]] = field(default_factory=list)


class ModelCalls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lock = threading.Lock()
        self._by_id: dict[str, _Events] = {}

    def add(self, event: Any, metadata: Metadata) -> None:
        with self._lock:
            waiting = self._by_id.setdefault(event.call_id, _Events())
            if isinstance(event, llm_events.LLMCallStartedEvent):
                args = {"messages": event.messages}
                call = self._recorder._call(f"model:{event.model}", args, metadata)
                call._write_intent(metadata)  # too late for strict mode to stop it
                waiting.begun = True
                waiting.calls.append(call)
            else:
                waiting.ends.append((event, metadata))
            if waiting.calls and waiting.ends:
                _end(waiting.calls.pop(0), *waiting.ends.pop(0))
            if len(self._by_id) > _MAX_CALLS:
                # A call that is still open goes last.
                done = (key for key, events in self._by_id.items() if not events.calls)
                oldest = next(done, event.call_id)
                if oldest == event.call_id:
                    oldest = next(iter(self._by_id))
                self._give_up(self._by_id.pop(oldest))

    def close(self) -> None:
        with self._lock:
            while self._by_id:
                self._give_up(self._by_id.pop(next(iter(self._by_id))))

    def _give_up(self, waiting: _Events) -> None:
        for call in waiting.calls:
            call.end("CrewAI did not report how it ended", "unknown")
        if not waiting.begun:  # else an end that is left over was reported twice
            event, metadata = waiting.ends[0]
            _end(self._recorder._call(f"model:{event.model}", None), event, metadata)


def _end(call: Call, event: Any, metadata: Metadata) -> None:
    if isinstance(event, llm_events.LLMCallFailedEvent):
        call.end(event.error, "tool_error", metadata=metadata)
    else:
        call.end({"response": event.response, "usage": event.usage}, metadata=metadata)
