"""A model's run: what it was newly sent, and its reply or its error."""

from collections.abc import Hashable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage

from .. import _usage
from .._dialogue import Message
from .._harmless import harmless
from .._outcome import Outcome
from .._tables import trim
from . import _history
from ._runs import Run

_MEDIA = ("image", "audio", "video", "file")
_MAX_SESSIONS = 1024

# What the latest call that failed outside any chain was sent. Its caller may try again.
_unanswered: dict[tuple[Hashable, str], list[Message]] = {}


@harmless
def hear_prompts(run: Run, messages: list[Message]) -> None:
    """Records a person's words that reach a model by way of no chain's input."""
    known = _history.dialogue(run)
    if run.outermost and not run.in_tool():
        run.inputs = messages
        failed = _unanswered.pop((run.trail, run.session), [])
        again = messages[: len(failed)] == failed
        prompts = known.prompts(messages[len(failed) :] if again else messages)
    else:
        said = run.thread.said if run.thread else None
        prompts = [m for m in messages[-1:] if m.role == "user" and m.content == said]
        if prompts and run.thread:
            run.thread.said = None
            known.learn_prompt(prompts[0])
    for prompt in prompts:
        run.event("prompt", prompt.as_prompt(), run.labels() if run.outermost else run.inside())


@harmless
def begin(run: Run, messages: list[Message]) -> None:
    if news := _history.dialogue(run).news(messages):
        run.event("model_input", {"messages": news}, run.inside())


def hear_token(run: Run, token: object, chunk: Any) -> None:
    """Keeps what a stream has shown, of which LangChain may tell nothing if it then fails."""
    message = getattr(chunk, "message", chunk)
    run.shown.append(str(message.text if isinstance(message, BaseMessage) else token))
    if usage := getattr(message, "usage_metadata", None):
        run.usage = add_usage(run.usage, usage)


def hear_event(run: Run, event: Mapping[str, Any]) -> None:
    """The same, for a stream of content blocks."""
    if (delta := event.get("delta") or {}).get("type") == "text-delta":
        run.deltas.append(delta.get("text", ""))
    run.usage = event.get("usage") or run.usage


@harmless
def reply(run: Run, response: Any) -> None:
    candidates: list[Any] = response.generations[0] if response.generations else []
    first, others = next(iter(candidates), None), candidates[1:]
    message = getattr(first, "message", None)
    if not isinstance(message, AIMessage):
        message = AIMessage(getattr(first, "text", ""))
    elif _is_passed_on(run, message):
        return
    output, about = response.llm_output or {}, message.response_metadata
    given: Mapping[str, object] = message.usage_metadata or {}
    # This is the only mark that LangChain puts on a reply from its cache.
    from_cache = given.get("total_cost") == 0 and not output
    sources = (given, output.get("token_usage"), output.get("usage"), about.get("usage"))
    usage = _usage.NONE_USED if from_cache else next(filter(None, map(_usage.counts, sources)), {})
    notes = {
        "from_cache": from_cache,
        "finish_reason": about.get("finish_reason") or about.get("stop_reason"),
        "tool_calls": [call["name"] for call in message.tool_calls + message.invalid_tool_calls],
        "blocks": [block for block in message.content_blocks if block["type"] in _MEDIA],
        "alternatives": [other.text for other in others],
    }
    named = about.get("model_name") or about.get("model") or output.get("model_name")
    text = message.text or message.additional_kwargs.get("refusal") or ""
    _history.dialogue(run).learn(_history.plain(message))
    run.model_call(named or run.model, text, usage, {k: v for k, v in notes.items() if v})


def _is_passed_on(run: Run, message: AIMessage) -> bool:
    """A model that wraps another reports the other's reply again, and both runs are siblings."""
    if any(message is inner for inner in run.inner):
        return True
    for sibling in run.parent.children.copy() if run.parent else ():
        if sibling.kind == "model" and sibling.serial < run.serial:
            sibling.inner.append(message)
    return False


@harmless
def stop(run: Run, outcome: Outcome) -> None:
    """Records what there is of a reply that did not come to its end."""
    text, usage = run.text_so_far(), _usage.counts(run.usage)
    if text or usage or outcome != "tool_error":  # else the error says all
        ended = "failed" if outcome == "tool_error" else outcome
        run.model_call(run.model, text, usage, {"incomplete": ended})


def note_unanswered(run: Run) -> None:
    if isinstance(run.inputs, list):
        _unanswered[run.trail, run.session] = run.inputs
        trim(_unanswered, _MAX_SESSIONS)
