"""Reads tool calls and their answers out of LangChain's messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages

from .._outcome import Outcome

# A list of commands, a command, its update, one key's list, a message.
_DEPTH = 5


def is_command(value: object) -> bool:
    """By name, since LangGraph need not be installed."""
    return type(value).__name__ == "Command" and hasattr(value, "resume")


def messages_in(value: Any, depth: int = _DEPTH) -> Iterator[BaseMessage]:
    """Yields the messages of a state, an update or a tool's output, in order."""
    if not depth or isinstance(value, str | bytes | int | float):
        return
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from messages_in(item, depth - 1)
    elif isinstance(value, Mapping):
        if "content" in value and ("tool_call_id" in value or "tool_calls" in value):
            yield from _from_dict(value)
        else:
            yield from messages_in(list(value.values()), depth)
    elif is_command(value):
        yield from messages_in(value.update, depth - 1)
    elif isinstance(state := getattr(value, "__dict__", None), dict):
        yield from messages_in(state.get("messages"), depth - 1)


def _from_dict(value: Mapping[str, Any]) -> list[BaseMessage]:
    try:
        return convert_to_messages([dict(value)])
    except (ValueError, KeyError, TypeError):  # data that only looks like a message
        return []


def asks_for(message: BaseMessage, call_id: str | None) -> bool:
    return isinstance(message, AIMessage) and any(c["id"] == call_id for c in message.tool_calls)


def answer_to(
    call_id: str | None, asked_in: str | None, messages: list[BaseMessage]
) -> ToolMessage | None:
    """Returns the answer to a call, and not to an earlier one that had the same ID."""
    answer = None
    for message in reversed(messages):
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            answer = answer or message
        elif asks_for(message, call_id):
            return answer if asked_in is None or message.id in (asked_in, None) else None
    return answer


def passes_over_calls(messages: list[BaseMessage]) -> bool:
    """Reports whether a person has spoken since the model's last calls, which have no answer."""
    since: list[BaseMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            unanswered = any(not answer_to(call["id"], None, since) for call in message.tool_calls)
            return unanswered and any(later.type == "human" for later in since)
        since.append(message)
    return False


def tool_outcome(output: object, call_id: str | None) -> Outcome:
    """Returns the outcome of a tool that returned: a message, commands, or plain data."""
    if isinstance(output, ToolMessage):
        return "tool_error" if output.status == "error" else "ok"
    items = output if isinstance(output, list) else [output]
    messages = list(messages_in([i for i in items if is_command(i) or isinstance(i, BaseMessage)]))
    if call_id is None and is_command(output) and messages:
        call_id = getattr(messages[-1], "tool_call_id", None)
    answer = answer_to(call_id, None, messages)
    return "tool_error" if answer and answer.status == "error" else "ok"


def server_calls(message: AIMessage) -> Iterator[tuple[Any, Outcome, object]]:
    """Yields each call that the model's provider ran itself, with its outcome and result."""
    blocks: list[Any] = message.content_blocks
    results = {b.get("tool_call_id"): b for b in blocks if b["type"] == "server_tool_result"}
    outcomes: dict[object, Outcome] = {"success": "ok", "error": "tool_error"}
    for block in blocks:
        if block["type"] in ("server_tool_call", "server_tool_call_chunk"):
            result = results.get(block.get("id"))
            yield block, outcomes.get(result and result.get("status"), "unknown"), result
