"""Reads token counts, under the names that frameworks and providers give them."""

from collections.abc import Mapping

_INPUT = ("prompt_tokens", "prompt_token_count", "input_tokens", "inputTokens")
_OUTPUT = ("completion_tokens", "output_tokens", "outputTokens", "candidates_token_count")
_TOTAL = ("total_tokens", "totalTokens", "total_token_count")
_REASONING = (
    "reasoning_tokens",
    "thoughts_token_count",
    "output_token_details.reasoning",
    "completion_tokens_details.reasoning_tokens",
)
# LangChain puts OpenAI's service tier before a name.
_TIERS = ("", "priority_", "flex_")
_READ = (
    "cache_read_tokens",
    "cached_prompt_tokens",
    "cache_read_input_tokens",
    "cacheReadInputTokens",
    "cached_content_token_count",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    *(f"input_token_details.{tier}cache_read" for tier in _TIERS),
)
_WRITTEN = (
    "cache_write_tokens",
    "cache_creation_tokens",
    "cache_creation_input_tokens",
    "cacheWriteInputTokens",
    "prompt_tokens_details.cache_write_tokens",
    *(f"input_token_details.{tier}cache_creation" for tier in _TIERS),
)
_WRITTEN_BY_LIFE = tuple(f"input_token_details.ephemeral_{t}_input_tokens" for t in ("5m", "1h"))
# Anthropic's and Bedrock's own names, beside which the input is only what was not cached.
_APART = (
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "cacheReadInputTokens",
    "cacheWriteInputTokens",
)
# dsm's limit.
_MAX = 1 << 40

NONE_USED = {"input_tokens": 0, "output_tokens": 0}


def counts(usage: object) -> dict[str, int]:
    """Returns those that are known. The input includes the cache, and the output the reasoning."""
    sent, got = _first(usage, *_INPUT), _first(usage, *_OUTPUT)
    read, written = _first(usage, *_READ), _first(usage, *_WRITTEN)
    written = written or sum(_first(usage, name) or 0 for name in _WRITTEN_BY_LIFE) or written
    cached = (read or 0) + (written or 0)
    if not (sent or got or cached):  # clients fill in zeros where a provider says nothing
        return {}

    unexplained = (_first(usage, *_TOTAL) or 0) - (sent or 0) - (got or 0)
    apart = _first(usage, *_APART) is not None and _first(usage, "prompt_tokens") is None
    if sent is not None and cached and (apart or cached > sent or cached == unexplained):
        sent += cached
    elif got is not None and unexplained == _first(usage, *_REASONING):
        got += unexplained
    found = {
        "input_tokens": sent,
        "output_tokens": got,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
    }
    return {name: count for name, count in found.items() if count is not None}


def _first(usage: object, *paths: str) -> int | None:
    for path in paths:
        value = usage
        for name in path.split("."):
            value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if type(value) is int and 0 <= value <= _MAX:
            return value
    return None
