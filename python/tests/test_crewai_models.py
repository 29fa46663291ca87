"""Prompts, replies, tokens and flows, through the providers' own clients."""

import asyncio
import json

import pytest
from agents import ancestry
from crewai import LLM, Agent, Crew, Task
from crewai.flow import ConversationConfig, Flow, human_feedback, listen, start
from crewai.tools import tool
from provider import Reply

from dsm.crewai import Listener

pytestmark = pytest.mark.allow_hosts(["127.0.0.1"])

CLIENTS = {
    "openai": lambda url: {"model": "openai/gpt-4o", "base_url": url},
    "responses": lambda url: {"model": "openai/gpt-4o", "base_url": url, "api": "responses"},
    "anthropic": lambda url: {"model": "anthropic/claude-sonnet-4-5", "base_url": url},
    "gemini": lambda url: {
        "model": "gemini/gemini-2.5-pro",
        "client_params": {"http_options": {"base_url": url}},
    },
}


@tool
def refund(order: int) -> str:
    """Refunds an order."""
    return f"refunded {order}"


def model(provider, name="openai", **more):
    return LLM(api_key="none", **CLIENTS[name](provider.url), **more)


def clerk(llm, role="clerk", **more):
    return Agent(role=role, goal="help", backstory="<backstory>", llm=llm, **more)


def crew(agent, *others, **more):
    task = Task(name="serve", description="Serve the customer", expected_output="x", agent=agent)
    return Crew(agents=[agent, *others], tasks=[task], tracing=False, **more)


@pytest.mark.parametrize("way", ["sync", "async", "stream"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_crew(repo, provider, name, way):
    provider.replies += [Reply(calls=[("refund", {"order": 7})]), Reply("Refunded.")]
    team = crew(clerk(model(provider, name, stream=way == "stream"), tools=[refund]))
    inputs = {"question": "Refund order 7"}
    with Listener():
        asyncio.run(team.akickoff(inputs)) if way == "async" else team.kickoff(inputs)

    assert repo.totals() == (2, provider.served)
    assert repo.actions() == [("refund", {"order": 7}, "ok", "refunded 7")]
    assert sorted(repo.said()) == ["", "Refund order 7", "Refunded."]
    stored = repo.run("log", "--json")
    assert [stored.count(w) for w in ("Refund order 7", "refunded 7", "<backstory>")] == [1, 1, 1]
    steps = repo.steps("prompt", "model_call", "intent")
    assert [step["type"] for step in steps] == ["prompt", "model_call", "intent", "model_call"]
    assert steps[1]["metadata"]["tool_calls"] == ["refund"]
    assert [ancestry(repo, step) for step in steps] == [[], *[["crew", "serve"]] * 3]


def test_a_delegation_is_under_its_call(repo, provider):
    request = {"task": "Refund 7", "context": "none", "coworker": "cashier"}
    provider.replies += [
        Reply(calls=[("delegate_work_to_coworker", request)]),
        Reply(calls=[("refund", {"order": 7})]),
    ]
    llm = model(provider)
    with Listener():
        crew(clerk(llm, allow_delegation=True), clerk(llm, "cashier", tools=[refund])).kickoff()
    outer, inner = ["crew", "serve"], ["crew", "serve", "delegate_work_to_coworker"]
    steps = repo.steps("model_call", "intent")
    assert [ancestry(repo, step) for step in steps] == [outer] * 2 + [inner] * 3 + [outer]
    assert (repo.totals(), repo.log("--type", "prompt")) == ((4, provider.served), [])


def test_a_failed_call_is_one_error_and_its_retry_one_call(repo, provider):
    provider.replies.append(Reply(status=400))
    with Listener():
        assert crew(clerk(model(provider))).kickoff().raw == "done"
    assert [e["content"]["model"] for e in repo.log("--type", "error")] == ["gpt-4o"]
    assert (repo.totals(), repo.actions()) == ((1, provider.served), [])


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_stream_that_breaks_keeps_what_was_shown(repo, provider, name):
    provider.replies.append(Reply("Your refund is", breaks=True))
    with Listener(), pytest.raises(Exception, match="overloaded"):
        model(provider, name, stream=True).call("hello")
    assert sorted(repo.said()) == ["Your refund is", "hello"]
    assert len(repo.log("--type", "error")) == 1


def test_a_functions_result_is_not_the_models_reply(repo, provider):
    provider.replies.append(Reply(calls=[("refund", {"order": 7})]))
    with Listener():
        model(provider).call("Refund 7", available_functions={"refund": refund.func})
    (call,) = repo.log("--type", "model_call")
    assert call["content"] == {"model": "gpt-4o", "text": "", "usage": {}}
    assert repo.actions() == [("refund", {"order": 7}, "ok", "refunded 7")]


def test_an_agent_by_itself(repo, provider):
    with Listener():
        clerk(model(provider)).kickoff("Who are you?")
    steps = repo.steps("prompt", "model_call")
    assert [(s["type"], *ancestry(repo, s)) for s in steps] == [
        ("prompt",),
        ("model_call", "clerk"),
    ]
    assert repo.totals() == (1, provider.served)


@pytest.mark.parametrize("way", ["sync", "async"])
def test_a_flow(repo, provider, monkeypatch, way):
    monkeypatch.setattr("builtins.input", lambda *_: "Looks right")
    provider.replies.append(Reply(calls=[("refund", {"order": 7})]))

    class Desk(Flow):
        @start()
        def triage(self):
            return crew(clerk(model(provider), tools=[refund])).kickoff()

        @listen(triage)
        @human_feedback(message="Send it?")
        def review(self, _):
            return "draft"

    desk, inputs = Desk(tracing=False), {"question": "Refund order 7"}
    with Listener():
        asyncio.run(desk.kickoff_async(inputs)) if way == "async" else desk.kickoff(inputs)

    steps = repo.steps("prompt", "intent", "flow_started", "human_feedback_requested")
    assert [(step["type"], *ancestry(repo, step)) for step in steps] == [
        ("prompt",),
        ("flow_started",),
        ("intent", "Desk", "triage", "crew", "serve"),
        ("human_feedback_requested", "Desk", "review"),
        ("prompt", "Desk", "review"),
    ]
    assert sorted(repo.said()) == ["", "Looks right", "Refund order 7", "done"]
    assert len(repo.log("--type", "flow_finished")) == 1
    assert repo.run("log", "--json").count("refunded 7") == 1
    assert repo.totals() == (2, provider.served)


def test_a_flow_that_holds_a_conversation(repo, provider):
    provider.replies += [Reply("<reply 0>"), Reply("<reply 1>")]

    class Chat(Flow):
        conversational = True
        conversational_config = ConversationConfig(llm=model(provider))

    with Listener():
        chat = Chat(tracing=False)
        for n in range(2):
            chat.handle_turn(f"<prompt {n}>")
    steps = [step["content"] for step in repo.steps("prompt", "model_call")]
    said = [step.get("prompt") or step["text"] for step in steps]
    assert said == ["<prompt 0>", "<reply 0>", "<prompt 1>", "<reply 1>"]
    assert repo.totals() == (2, provider.served)


@pytest.mark.parametrize("cause", ["method", "model"])
def test_a_flow_that_raises_is_one_failure(repo, provider, cause):
    provider.replies.append(Reply(status=400))

    class Desk(Flow):
        @start()
        def triage(self):
            if cause == "method":
                raise OSError("overloaded")
            crew(clerk(model(provider), max_retry_limit=0)).kickoff()

    with Listener(), pytest.raises(Exception, match="overloaded"):
        Desk(tracing=False).kickoff()
    (session,) = json.loads(repo.run("session", "list", "--json"))["sessions"]
    assert session["failures"] == 1
    assert repo.log("--type", "method_execution_failed")[0]["content"]["method_name"] == "triage"
