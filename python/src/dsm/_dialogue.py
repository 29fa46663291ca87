"""Tells what is new in a conversation, which a model is sent whole each time."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ._tables import trim
from ._values import encode

# The names under which chains and crews are usually given a person's words.
_QUESTIONS = ("input", "question", "query", "prompt")
_MAX_KNOWN = 65_536


class Message(NamedTuple):
    #: "system", "user", "assistant" or "tool".
    role: str
    #: A string, or a list of blocks.
    content: object
    id: str | None = None

    def text(self) -> str:
        blocks = self.content if isinstance(self.content, list) else [self.content]
        return "".join(_text_of(block) or "" for block in blocks)

    def stored(self) -> dict[str, object]:
        return {"role": self.role, "content": self.content}

    def as_prompt(self) -> dict[str, object]:
        """Returns the content of its "prompt" entry."""
        blocks = self.content if isinstance(self.content, list) else []
        texts = [text for block in blocks if (text := _text_of(block)) is not None]
        others = [block for block in blocks if _text_of(block) is None]
        prompt = "\n".join(texts) if blocks else self.text()
        return {"prompt": prompt, "blocks": others} if others else {"prompt": prompt}


def _text_of(block: object) -> str | None:
    if isinstance(block, Mapping) and block.get("type", "text") in ("text", "input_text"):
        block = block.get("text")
    return block if isinstance(block, str) else None


def question_in(inputs: object) -> str | None:
    """Returns the name of the input that holds a person's words, if one does."""
    given = inputs if isinstance(inputs, Mapping) else {}
    return next((n for n in _QUESTIONS if isinstance(given.get(n), str) and given[n]), None)


def late(when: datetime) -> dict[str, object]:
    """Returns the metadata by which readers put an entry where it happened."""
    return {"late": True, "asked_at": when}


class Dialogue:
    """What this process has recorded of one session's messages.

    All before a model's last reply is history, in any process. Only what a model is sent
    again after that, such as its instructions, needs the memory.
    """

    def __init__(self, known: dict[bytes, bool], session_id: str) -> None:
        self._known, self._session_id = known, session_id

    def learn(self, message: Message) -> bool:
        """Reports whether a message was not known."""
        said = (message.id, message.text()) if message.role == "assistant" else message.as_prompt()
        return self._add(self._key(message.role, said))

    def learn_prompt(self, message: Message) -> bool:
        """The same for a person's message, whose images a framework may pass on in another form."""
        return self._add(self._prompt_key(message))

    def _add(self, key: bytes) -> bool:
        is_new = not self._known.pop(key, False)
        self._known[key] = True
        trim(self._known, _MAX_KNOWN)
        return is_new

    def _key(self, kind: str, said: object) -> bytes:
        text = encode([self._session_id, kind, said])
        return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()

    def _prompt_key(self, message: Message) -> bytes:
        return self._key("prompt", (message.text(), "blocks" in message.as_prompt()))

    def prompts(self, messages: Sequence[Message]) -> list[Message]:
        """Returns what a person has added, given all that a caller passed in."""
        # A reply at the end may be one that the model is to continue.
        continued = bool(messages) and messages[-1].role == "assistant"
        said = [
            m for m in since("assistant", messages[: -1 if continued else None]) if m.role == "user"
        ]
        return [message for message in said if self.learn_prompt(message) or not continued]

    def news(self, messages: Sequence[Message]) -> list[dict[str, object]]:
        """Returns the messages to a model that no entry holds."""
        latest = len(messages) - len(since("assistant", messages))
        sent = [
            m
            for at, m in enumerate(messages)
            if m.role == "system"
            or (m.role == "user" and at >= latest and self._prompt_key(m) not in self._known)
        ]
        return [message.stored() for message in sent if self.learn(message)]


def since(role: str, messages: Sequence[Message]) -> Sequence[Message]:
    """Returns the messages after the last of a role."""
    for at in reversed(range(len(messages))):
        if messages[at].role == role:
            return messages[at + 1 :]
    return messages
