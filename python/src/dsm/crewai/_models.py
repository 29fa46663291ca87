"""Model calls, whose events arrive in any order, and some of them twice."""

from collections.abc import Mapping
from typing import Any

from .. import _usage
from .._dialogue import Dialogue, Message
from .._recorder import Recorder
from .._tables import trim
from .._values import encode
from ._nesting import metadata_of_event

_MAX_CALLS = 4096
_ROLES = {"developer": "system", "function": "tool"}


def messages_of(given: str | list[Mapping[str, Any]] | None) -> list[Message]:
    if isinstance(given, str):
        return [Message("user", given)]
    roles = [(str(each.get("role")), each.get("content")) for each in given or ()]
    return [Message(_ROLES.get(role, role), content) for role, content in roles]


class ModelCalls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: dict[bytes, bool] = {}
        #: The text that each call has streamed.
        self._shown: dict[str, list[str]] = {}
        self._told: dict[tuple[str, str], object] = {}

    def dialogue(self) -> Dialogue:
        return Dialogue(self._known, self._recorder._session_id())

    def started(self, event: Any) -> None:
        messages = messages_of(event.messages)
        if news := self.dialogue().news(messages):
            self._recorder._note("model_input", {"messages": news}, metadata_of_event(event))

    def streamed(self, event: Any) -> None:
        """Unlike the others, these events come in order, and before the call goes on."""
        if event.tool_call is None:
            self._shown.setdefault(event.call_id, []).append(event.chunk)
            trim(self._shown, _MAX_CALLS)

    def completed(self, event: Any) -> None:
        shown = "".join(self._shown.pop(event.call_id, ()))
        notes: dict[str, object] = {"finish_reason": event.finish_reason}
        if event.call_type.value != "tool_call":
            reply = event.response
            text = reply if isinstance(reply, str) else "" if reply is None else encode(reply)
        elif event.messages is None and event.usage is None:
            # The model object ran a function itself, and this has that function's result.
            if not self._is_first("function", event):
                return
            text = shown
        else:
            text, notes["tool_calls"] = shown, _names(event.response)
        self._write(event, text, _usage.counts(event.usage), notes)

    def failed(self, event: Any) -> None:
        is_functions = event.error.startswith("Error executing function")  # it has a result
        if is_functions or not self._is_first("failure", event):
            return
        if shown := "".join(self._shown.pop(event.call_id, ())):
            self._write(event, shown, {}, {"incomplete": "failed"})
        content = {"message": event.error, "model": event.model}
        self._recorder._note("error", content, metadata_of_event(event))

    def _is_first(self, kind: str, event: Any) -> bool:
        mark = object()
        is_first = self._told.setdefault((kind, event.call_id), mark) is mark
        trim(self._told, _MAX_CALLS)
        return is_first

    def _write(self, event: Any, text: str, usage: dict[str, int], notes: dict[str, Any]) -> None:
        metadata = metadata_of_event(event) | {name: note for name, note in notes.items() if note}
        session_id, described = self._recorder._place(metadata)
        self._recorder._model_call(session_id, event.model, text, usage, described)


def _names(calls: object) -> list[object]:
    """Returns the tools that a reply calls, in any provider's form."""
    found = [call for call in calls if isinstance(call, Mapping)] if isinstance(calls, list) else []
    inner = (c.get("function") or c.get("function_call") or c.get("toolUse") or c for c in found)
    return [call.get("name") for call in inner if isinstance(call, Mapping)]
