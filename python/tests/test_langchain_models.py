"""Prompts, replies and tokens, through the providers' own clients."""

import asyncio
import json

import pytest
from agents import Scripted, agent, ancestry, asks, config, refund
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from provider import Reply
from pydantic import BaseModel

pytestmark = pytest.mark.allow_hosts(["127.0.0.1"])


def openai(provider, **more):
    settings = {"api_key": "none", "max_retries": 0, "stream_usage": True} | more
    return ChatOpenAI(model="gpt-test", base_url=provider.url, **settings)


def anthropic(provider):
    return ChatAnthropic(model="claude-test", base_url=provider.url, api_key="none", max_retries=0)


CLIENTS = {
    "openai": openai,
    "responses": lambda provider: openai(provider, use_responses_api=True),
    "priority": lambda provider: openai(provider, service_tier="priority"),
    "anthropic": anthropic,
}


def recorded(thread="t1"):
    return config(thread, models=True)


@pytest.mark.parametrize("client_name", CLIENTS)
def test_two_turns_of_an_agent(repo, provider, drive, client_name):
    provider.replies += [Reply("Let me see.", [("refund", {"order": 7})]), Reply("Refunded.")]
    model = CLIENTS[client_name](provider)
    graph = create_agent(model, [refund], system_prompt="Be brief.", checkpointer=InMemorySaver())
    for words in ("Refund order 7", "Thanks"):
        drive(graph, {"messages": [("user", words)]}, recorded())

    assert repo.totals() == (3, provider.served)
    assert [action[:3] for action in repo.actions()] == [("refund", {"order": 7}, "ok")]
    said = ["Refund order 7", "Let me see.", "Refunded.", "Thanks", "done"]
    assert repo.said() == said
    stored = repo.run("log", "--json")
    assert [stored.count(words) for words in [*said, "Be brief."]] == [1] * 6
    replay = repo.run("replay", "--session", "t1")
    places = [replay.index(words) for words in [*said[:2], "refunded 7", *said[2:]]]
    assert places == sorted(places)
    first = repo.log("--type", "model_call")[0]
    assert first["metadata"]["tool_calls"] == ["refund"]
    assert ancestry(repo, first) == ["LangGraph", "model"]
    (session,) = json.loads(repo.run("session", "list", "--json"))["sessions"]
    assert (session["title"], session["actions"]) == ("Refund order 7", 1)


def test_each_attempt_and_fallback_counts_once(repo, provider, drive):
    provider.replies += [Reply(status=500), Reply(status=500), Reply("at last")]
    model = openai(provider).with_retry(stop_after_attempt=2, wait_exponential_jitter=False)
    drive(model.with_fallbacks([openai(provider), anthropic(provider)]), "hello", recorded())
    assert (repo.said(), repo.totals()) == (["hello", "at last"], (1, provider.served))
    assert [e["content"]["model"] for e in repo.log("--type", "error")] == ["gpt-test"] * 2
    assert repo.actions() == []


def test_a_caller_that_tries_again_and_keeps_the_history(repo, provider):
    provider.replies += [Reply(status=500), Reply("one"), Reply("two")]
    model = openai(provider).with_config(recorded())
    history = [("system", "Count."), ("user", "next")]
    with pytest.raises(Exception, match="overloaded"):
        model.invoke(history)
    history += [model.invoke(history), ("user", "next")]
    model.invoke(history)
    assert repo.said() == ["next", "one", "next", "two"]
    (sent,) = repo.log("--type", "model_input")
    assert sent["content"] == {"messages": [{"role": "system", "content": "Count."}]}


def test_a_reply_from_the_cache_is_marked_and_not_summed(repo, provider, drive):
    graph = create_agent(openai(provider, cache=InMemoryCache()))
    for _ in range(2):
        drive(graph, {"messages": "hello"}, recorded())
    assert repo.totals() == (1, provider.served)
    marks = [e["metadata"].get("from_cache") for e in repo.log("--type", "model_call")]
    assert (marks, repo.said()) == ([None, True], ["hello", "done"] * 2)
    assert repo.run("replay", "--session", "t1").count("(from the cache)") == 1


def test_a_count_that_is_not_known_is_absent(repo, provider, drive):
    provider.replies.append(Reply("free?", counted=False))
    drive(openai(provider), "hello", recorded())
    (call,) = repo.log("--type", "model_call")
    assert call["content"] == {"model": "gpt-test", "text": "free?", "usage": {}}


READERS = {
    "model": lambda model, *args: list(model.stream("hello", *args)),
    "graph": lambda model, *args: list(
        create_agent(model).stream({"messages": "hello"}, *args, stream_mode="messages")
    ),
    "blocks": lambda model, *args: model.stream_events("hello", *args, version="v3").output,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("client_name", ["openai", "anthropic"])
def test_a_stream_that_breaks_keeps_what_was_shown(repo, provider, client_name, reader):
    provider.replies.append(Reply("Your refund is", breaks=True))
    with pytest.raises(Exception, match="overloaded"):
        READERS[reader](CLIENTS[client_name](provider), recorded())
    assert repo.said() == ["hello", "Your refund is"]
    assert "(incomplete: failed)" in repo.run("replay", "--session", "last")
    assert len(repo.log("--type", "error")) == 1


def test_a_stream_that_is_dropped_keeps_its_counts_so_far(repo):
    usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}

    class Endless(Scripted):
        def _stream(self, *_, **__):
            while True:
                yield ChatGenerationChunk(message=AIMessageChunk("la", usage_metadata=usage))

    stream = Endless(replies=[]).stream("sing", recorded())
    next(stream)
    stream.close()
    assert repo.totals() == (1, {"input_tokens": 9, "output_tokens": 1})
    assert (repo.said(), repo.log("--type", "error")) == (["sing", "la"], [])


def test_batches(repo, provider):
    model = openai(provider)
    model.generate([[HumanMessage("a")], [HumanMessage("b")]], callbacks=recorded()["callbacks"])
    asyncio.run(model.abatch(["c", "d", "d"], recorded()))
    assert repo.totals() == (5, provider.served)
    assert sorted(repo.said()) == [*"abcdd", *["done"] * 5]


def test_a_model_that_wraps_another_counts_once(repo, provider, drive):
    inner = openai(provider)

    class Router(BaseChatModel):
        _llm_type = property(lambda _: "router")

        def _generate(self, messages, *_, **__):
            return ChatResult(generations=[ChatGeneration(message=inner.invoke(messages))])

    drive(create_agent(Router()), {"messages": "hello"}, recorded())
    assert (repo.totals(), repo.said()) == ((1, provider.served), ["hello", "done"])


def test_a_template_is_not_the_persons_words(repo, provider, drive):
    template = ChatPromptTemplate([("human", "Answer in French: {question}")])
    drive(template | openai(provider) | StrOutputParser(), {"question": "Why?"}, recorded())
    assert sorted(repo.said()) == ["Why?", "done"]
    (sent,) = repo.log("--type", "model_input")
    assert sent["content"]["messages"] == [{"role": "user", "content": "Answer in French: Why?"}]
    replay = repo.run("replay", "--session", "t1")
    assert replay.index("Why?") < replay.index("done")


def test_the_history_beside_a_question_is_no_prompt(repo):
    template = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")])
    given = {"input": "And now?", "history": [("user", "<old>"), ("ai", "<older reply>")]}
    (template | Scripted(replies=[])).invoke(given, recorded())
    assert repo.said() == ["And now?", "done"]
    assert "<old" not in repo.run("log", "--json")


def test_data_that_looks_like_a_message_or_cannot_be_read_is_kept(repo):
    class Awkward(dict):
        def items(self):
            raise RuntimeError("not now")

    RunnableLambda(lambda _: Awkward(a=1)).invoke({"grant": ["user", "ada"]}, recorded())
    start, end = (entry["content"] for entry in repo.log("sessions"))
    assert (start["input"], end["output"]) == ({"grant": ["user", "ada"]}, {"a": 1})


def test_a_structured_reply_is_kept(repo, provider):
    class Order(BaseModel):
        order: int

    provider.replies.append(Reply(calls=[("Order", {"order": 7})]))
    anthropic(provider).with_structured_output(Order).invoke("Which?", recorded())
    (output,) = repo.log("--type", "structured_output")
    assert (output["content"], repo.actions()) == ({"name": "Order", "value": {"order": 7}}, [])


def test_an_image_goes_with_its_prompt(repo):
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    content = [{"type": "text", "text": "What is it?"}, image]
    agent().invoke({"messages": [{"role": "user", "content": content}]}, recorded())
    assert repo.log("--type", "prompt")[0]["content"] == {
        "prompt": "What is it?",
        "blocks": [image],
    }
    assert repo.run("log", "--json").count("aGk=") == 1


def test_a_persons_answer_to_an_interrupt_is_a_prompt(repo):
    graph = StateGraph(MessagesState).add_edge(START, "ask")
    ask = ("ask", lambda _: {"messages": [("user", interrupt("And you?"))]})
    graph = graph.add_sequence([ask, ("chat", agent(checkpointer=None))])
    graph = graph.compile(checkpointer=InMemorySaver())
    for given in ({"messages": []}, Command(resume="Fine")):
        graph.invoke(given, recorded())
    assert (repo.said(), repo.log("--type", "model_input")) == (["Fine", "done"], [])


def test_an_agents_words_to_another_are_no_prompt(repo, drive):
    @tool
    def delegate(order: int) -> str:
        """Hands over to another agent."""
        return agent(checkpointer=None).invoke({"messages": "Your turn"})["messages"][-1].content

    drive(agent(asks(("delegate", 1)), tools=[delegate]), {"messages": "Begin"}, recorded())
    assert [e["content"]["prompt"] for e in repo.log("--type", "prompt")] == ["Begin"]
    (sent,) = repo.log("--type", "model_input")
    assert sent["content"]["messages"] == [{"role": "user", "content": "Your turn"}]


@pytest.mark.parametrize("models", [True, False])
@pytest.mark.parametrize("kept_by", ["graph", "caller"])
def test_no_message_is_stored_twice(repo, models, kept_by):
    @tool("refund")
    def read(order: int) -> str:
        """Reads."""
        return f"<result {order}>"

    turns = range(6)
    replies = [r for n in turns for r in (asks(("refund", n)), AIMessage(f"<reply {n}>"))]
    graph = agent(*replies, tools=[read], **({"checkpointer": None} if kept_by == "caller" else {}))
    history = []
    for n in turns:
        given = {"messages": [*history, ("user", f"<prompt {n}>")]}
        state = graph.invoke(given, config(models=models))
        history = state["messages"] if kept_by == "caller" else []
    stored = repo.run("log", "--json")
    kinds = ("prompt", "result", "reply")
    assert [stored.count(f"<{kind} {n}>") for n in turns for kind in kinds] == [1] * 18


def test_a_hand_over_does_not_store_the_history_again(repo):
    @tool("refund")
    def hand_over(order: int) -> Command:
        """Passes the whole conversation on."""
        answer = {"role": "tool", "content": "over", "tool_call_id": "c0"}
        return Command(update={"messages": [("user", "<old>"), asks(("refund", 1)), answer]})

    call = {"type": "tool_call", "name": "refund", "args": {"order": 1}, "id": "c0"}
    assert len(hand_over.invoke(call, recorded()).update["messages"]) == 3
    ((*_, result),) = repo.actions()
    assert [message["content"] for message in result["update"]["messages"]] == ["over"]


def test_a_long_reply_keeps_its_counts_and_loses_its_secrets(repo, provider):
    provider.replies.append(Reply("Authorization: Bearer CANARY-12345678\n" + "la " * 2_000_000))
    openai(provider).invoke("sing", recorded())
    assert repo.totals() == (1, provider.served)
    assert b"CANARY" not in repo.plain_bytes()
