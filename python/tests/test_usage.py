import anthropic
import openai
import pytest

NAMES = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@pytest.mark.allow_hosts(["127.0.0.1"])
def test_the_usage_of_a_providers_own_client(repo, recorder, provider):
    settings, request = {"base_url": provider.url, "api_key": "none"}, {"model": "m"}
    for response in (
        openai.OpenAI(**settings).chat.completions.create(messages=[], **request),
        openai.OpenAI(**settings).responses.create(input="hi", **request),
        anthropic.Anthropic(**settings).messages.create(messages=[], max_tokens=9, **request),
    ):
        recorder.model_call(response.model, "done", response.usage)
    assert repo.totals() == (3, provider.served)


def test_what_counts_include(repo, recorder):
    cases = [
        # Bedrock leaves the cache out of its input, and some of LangChain's models follow it.
        ({"inputTokens": 50, "outputTokens": 2, "cacheReadInputTokens": 9}, (59, 2, 9, None)),
        (
            {"input_tokens": 50, "output_tokens": 2, "total_tokens": 61}
            | {"input_token_details": {"cache_read": 4, "cache_creation": 5}},
            (59, 2, 4, 5),
        ),
        # LiteLLM has Anthropic's names beside a whole prompt.
        ({"prompt_tokens": 59, "cache_read_input_tokens": 9}, (59, None, 9, None)),
        (
            {"input_tokens": 59, "output_tokens": 2}
            | {"input_token_details": {"cache_creation": 0, "ephemeral_1h_input_tokens": 5}},
            (59, 2, None, 5),
        ),
        ({"input_tokens": 59, "input_token_details": {"flex_cache_read": 9}}, (59, None, 9, None)),
        (
            {"prompt_token_count": 9, "candidates_token_count": 2}
            | {"thoughts_token_count": 5, "total_token_count": 16},
            (9, 7, None, None),
        ),
        ({"input_tokens": 0, "output_tokens": 0}, (None,) * 4),
        ({"input_tokens": -1, "output_tokens": "9", "cache_read_tokens": True}, (None,) * 4),
        ("many", (None,) * 4),
    ]
    for usage, _ in cases:
        recorder.model_call("m", usage=usage)
    stored = [entry["content"]["usage"] for entry in repo.log("sessions")]
    assert [tuple(map(usage.get, NAMES)) for usage in stored] == [want for _, want in cases]
