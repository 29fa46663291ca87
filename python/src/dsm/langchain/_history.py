"""Keeps a conversation's history out of the entries of its runs."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from .._dialogue import Dialogue, Message, late, question_in, since
from .._tables import trim
from ._messages import is_command
from ._runs import Run

_ROLES = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
_DEPTH = 4
_MAX_TRAILS = 64

_known: dict[Hashable, dict[bytes, bool]] = {}

#: Picks the messages of a list that stay.
Keep = Callable[[list[Message]], list[Message]]


def dialogue(run: Run) -> Dialogue:
    known = _known.setdefault(run.trail, {})
    trim(_known, _MAX_TRAILS)
    return Dialogue(known, run.session)


def plain(message: BaseMessage) -> Message:
    kind = getattr(message, "role", None) or message.type.removesuffix("MessageChunk").lower()
    return Message(_ROLES.get(kind, kind), message.content, message.id)


def _or_whole(prune: Callable[..., object]) -> Callable[..., object]:
    """Decorates a function of a run and a value. One that cannot be read is stored as it is."""

    @functools.wraps(prune)
    def guarded(run: Run, value: object, **more: object) -> object:
        try:
            return prune(run, value, **more)
        except Exception:  # the value's own code failed
            return value

    return guarded


@_or_whole
def take_prompts(run: Run, inputs: Any, *, is_late: bool = False) -> object:
    """Records what a person sent to an outermost run, and returns the rest of its input."""
    if run.in_tool():  # an agent is speaking
        return _pruned(inputs, lambda _: [])
    known, prompts = dialogue(run), []
    if name := question_in(inputs):
        prompts = known.prompts([Message("user", inputs[name])])
        inputs = {key: value for key, value in inputs.items() if key != name} or None

    def keep(messages: list[Message]) -> list[Message]:
        if not name:  # else they are the history that goes with the question
            prompts.extend(known.prompts(messages))
        return [m for m in messages if m.role == "system" and known.learn(m)]

    rest = _pruned([("user", inputs)] if inputs and isinstance(inputs, str) else inputs, keep)
    for prompt in prompts:
        run.event("prompt", prompt.as_prompt(), run.labels() | (late(run.began) if is_late else {}))
    return rest or None if isinstance(rest, dict) else rest


@_or_whole
def new_output(run: Run, output: object) -> object:
    """Returns a run's output with only this turn's replies that no model call holds."""
    known = dialogue(run)

    def keep(messages: list[Message]) -> list[Message]:
        turn = since("user", messages)
        return [m for m in turn if m.role == "assistant" and m.content and known.learn(m)]

    return _pruned(output, keep)


@_or_whole
def new_result(run: Run, result: object) -> object:
    """Returns a tool's result. A command that hands over may carry the whole conversation."""
    if isinstance(result, list) and any(is_command(item) for item in result):
        return [new_result(run, item) for item in result]
    command: Any = result
    if not is_command(command) or not isinstance(command.update, Mapping):
        return result
    update = dict(command.update)
    for name, value in update.items():
        if isinstance(value, list) and (messages := _messages(value)):
            asked = len(messages) - len(since("assistant", messages))
            if any(message.role == "user" for message in messages[:asked]):
                update[name] = value[asked:] or value[-1:]
    return dataclasses.replace(command, update=update)


def _pruned(value: Any, keep: Keep, depth: int = _DEPTH) -> object:
    """Returns a copy of a state with only some of its messages, or None if it had nothing else."""
    if isinstance(value, PromptValue):
        value = value.to_messages()
    if messages := _messages(value):
        return [message.stored() for message in keep(messages)] or None
    if is_command(value):
        return dataclasses.replace(value, update=_pruned(value.update, keep, depth))
    if not isinstance(value, Mapping) and "messages" in getattr(value, "__dict__", ()):
        fields = getattr(type(value), "model_fields", {})
        hidden = {name for name, field in fields.items() if field.exclude}
        value = {name: item for name, item in vars(value).items() if name not in hidden}
    if not depth or not isinstance(value, Mapping):
        return value
    rest = {}
    for name, item in value.items():
        if name == "messages" and item:  # LangGraph takes one here, and a string as a person's
            given = item if isinstance(item, list | tuple) and not _is_message(item) else [item]
            given = [("user", each) if isinstance(each, str) else each for each in given]
            item = given if _messages(given) else item
        if (kept := _pruned(item, keep, depth - 1)) is not None or item is None:
            rest[name] = kept
    return rest or None if value else value


def _messages(value: Any) -> list[Message] | None:
    """Reads a message or a list of them, in any of the forms that LangChain takes."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(_is_message(item) for item in items):
        return None
    try:
        return [plain(message) for message in convert_to_messages(items)]
    except (ValueError, KeyError, TypeError, NotImplementedError):  # data that only looks so
        return None


def _is_message(item: object) -> bool:
    if isinstance(item, Mapping):
        role = "content" in item and item.get("role", item.get("type"))
    else:
        role = isinstance(item, list | tuple) and len(item) == 2 and item[0]
    return isinstance(item, BaseMessage) or (isinstance(role, str) and role in _ROLES)
