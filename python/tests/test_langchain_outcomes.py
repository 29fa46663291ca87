"""Every call that the model asks for is one action, with what became of it."""

from typing import Annotated

import pytest
from agents import QUESTION, Scripted, agent, asks, config, refund, story
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    after_model,
    wrap_model_call,
)
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel

import dsm
from dsm.langchain import Handler


def line(*nodes, **options):
    graph = StateGraph(MessagesState).add_sequence(nodes)
    return graph.add_edge(START, nodes[0][0]).compile(**options)


def speaks(*replies):
    model = Scripted(replies=list(replies))
    return "model", lambda state: {"messages": [model.invoke(state["messages"])]}


def flaky(failures):
    errors = [ValueError(f"timeout {n}") for n in range(failures)]

    @tool("refund")
    def run(order: int) -> str:
        """Fails at first."""
        if errors:
            raise errors.pop(0)
        return "refunded"

    return run


@pytest.mark.parametrize(
    "wrap",
    [
        lambda message: Command(update={"messages": [message]}),
        lambda message: Command(update={"messages": [message.model_dump()]}),
        lambda message: [message],
        lambda message: [Command(update={"messages": [message]})],
    ],
    ids=["command", "dict", "list", "commands"],
)
def test_a_status_inside_what_a_tool_returns(repo, wrap):
    @tool("refund")
    def answer(order: int):
        """Declines the first order."""
        status = "error" if order == 1 else "success"
        return wrap(ToolMessage("no", status=status, tool_call_id=f"c{order - 1}"))

    agent(asks(("refund", 1), ("refund", 2)), tools=[answer]).invoke(QUESTION, config())
    assert story(repo) == [("refund", 1, "tool_error"), ("refund", 2, "ok")]


@pytest.mark.parametrize("models", [True, False])
def test_unknown_malformed_and_limited_calls(repo, drive, models):
    reply = asks(("refund", 1), ("drop_db", 2), ("refund", 3))
    reply.invalid_tool_calls = [{"name": "wipe", "args": "{oops", "id": "c9", "error": "bad"}]
    limit = ToolCallLimitMiddleware(tool_name="refund", run_limit=1)
    drive(agent(reply, middleware=[limit]), QUESTION, config(models=models))
    assert story(repo) == [
        ("drop_db", 2, "protocol_error"),
        ("refund", 1, "ok"),
        ("refund", 3, "denied"),
        ("wipe", "{oops", "protocol_error"),
    ]
    assert not any("late" in entry["metadata"] for entry in repo.log("--type", "intent"))


def test_an_audit_sees_a_call_that_never_started(repo, tmp_path):
    agent(asks(("drop_db", 1))).invoke(QUESTION, config())
    (tmp_path / "rules.json").write_text('{"forbidden_actions":["drop_db"]}')
    done = repo.call("audit", "--policy", tmp_path / "rules.json")
    assert (done.returncode, "drop_db" in done.stdout) == (1, True), done.stderr


def test_a_limit_that_ends_the_run(repo):
    reply = [("refund", 1), ("refund", 2)]
    limit = ToolCallLimitMiddleware(run_limit=1, exit_behavior="end")
    agent(asks(*reply), middleware=[limit]).invoke(QUESTION, config())
    limit = ToolCallLimitMiddleware(run_limit=1, exit_behavior="error")
    with pytest.raises(ToolCallLimitExceededError):
        agent(asks(*reply), middleware=[limit]).invoke(QUESTION, config("t2"))
    assert story(repo) == [("refund", 1, "denied")] * 2 + [("refund", 2, "denied")] * 2


def test_a_call_id_that_comes_again(repo, drive):
    turns = [asks(("refund", 1)), asks(("drop_db", 2)), asks(("refund", 3)), AIMessage("done")]
    graph = agent(*turns, asks(("drop_db", 4)), asks(("refund", 1)))
    drive(graph, QUESTION, config())
    drive(graph, QUESTION, config())
    assert story(repo) == [
        ("drop_db", 2, "protocol_error"),
        ("drop_db", 4, "protocol_error"),
        ("refund", 1, "ok"),
        ("refund", 1, "ok"),
        ("refund", 3, "ok"),
    ]


def test_calls_that_the_provider_ran(repo, drive):
    blocks = [
        {"type": "server_tool_call", "id": f"s{n}", "name": "search", "args": {"order": n}}
        for n in range(3)
    ]
    blocks += [
        {"type": "server_tool_result", "tool_call_id": f"s{n}", "status": status}
        for n, status in enumerate(["success", "error"])
    ]
    drive(agent(AIMessage(content_blocks=blocks)), QUESTION, config())
    assert [action[2] for action in story(repo)] == ["ok", "tool_error", "unknown"]
    assert all(entry["metadata"]["late"] for entry in repo.log("--type", "intent"))


@pytest.mark.parametrize("when", ["after", "around"])
def test_a_call_that_a_guard_removes(repo, when):
    def without(message):
        return message.model_copy(update={"tool_calls": message.tool_calls[:1]})

    guard = {
        "after": after_model(lambda state, _: {"messages": [without(state["messages"][-1])]}),
        "around": wrap_model_call(lambda request, call: without(call(request).result[0])),
    }[when]
    agent(asks(("refund", 1), ("refund", 2)), middleware=[guard]).invoke(QUESTION, config())
    assert story(repo) == [("refund", 1, "ok"), ("refund", 2, "denied")]


def test_a_structured_reply_is_not_an_action(repo, drive):
    class Order(BaseModel):
        order: int

    drive(agent(asks(("Order", 1)), response_format=ToolStrategy(Order)), QUESTION, config())
    for raw in (False, True):
        model = Scripted(replies=[asks(("Order", 1))])
        parse = model.with_structured_output(Order, include_raw=raw)
        route = RunnableLambda(str) | parse.invoke | (lambda _: {})
        drive(line(("route", route)), QUESTION, config())
    assert story(repo) == []


@pytest.mark.parametrize(("failures", "outcome"), [(2, "ok"), (3, "tool_error")])
def test_a_retried_call_is_one_action(repo, drive, failures, outcome):
    retry = ToolRetryMiddleware(max_retries=2, initial_delay=0)
    drive(
        agent(asks(("refund", 1)), tools=[flaky(failures)], middleware=[retry]), QUESTION, config()
    )
    assert story(repo) == [("refund", 1, outcome)]
    assert repo.log("--type", "result")[0]["metadata"] == {"attempts": 3}
    errors = [entry["content"]["after"]["message"] for entry in repo.log("--type", "retry")]
    assert errors == ["timeout 0", "timeout 1"]


def test_a_call_whose_node_is_retried_is_one_action(repo, drive):
    graph = StateGraph(MessagesState).add_node(*speaks(asks(("refund", 1))))
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
    graph.add_node("tools", ToolNode([flaky(1)]), retry_policy=retry)
    drive(graph.add_edge(START, "model").add_edge("model", "tools").compile(), QUESTION, config())
    assert story(repo) == [("refund", 1, "ok")]


def test_a_node_that_runs_the_calls_itself(repo, drive):
    def run(state):
        first, second, third = state["messages"][-1].tool_calls
        answers = [
            ToolMessage(refund.invoke(first["args"]), tool_call_id=first["id"]),
            ToolMessage("a plain function ran", tool_call_id=second["id"]),
            ToolMessage("one failed", tool_call_id=third["id"], status="error"),
        ]
        return {"messages": answers}

    reply = asks(("refund", 1), ("mail", 2), ("mail", 3))
    drive(line(speaks(reply), ("run", run), ("echo", lambda state: state)), QUESTION, config())
    assert story(repo) == [("mail", 2, "unknown"), ("mail", 3, "tool_error"), ("refund", 1, "ok")]


def test_a_reply_from_a_model_that_is_not_langchains(repo, drive):
    reply = {"messages": [asks(("refund", 1), ("drop_db", 2))]}
    inner = line(("model", lambda _: reply))
    drive(line(("inner", inner), ("tools", ToolNode([refund]))), QUESTION, config())
    assert story(repo) == [("drop_db", 2, "protocol_error"), ("refund", 1, "ok")]


def test_a_call_that_nothing_answers(repo, drive):
    drive(line(speaks(asks(("refund", 1)))), QUESTION, config())
    with pytest.raises(ZeroDivisionError):
        drive(line(speaks(asks(("refund", 2))), ("check", lambda _: 1 / 0)), QUESTION, config())
    assert story(repo) == [("refund", 1, "unknown"), ("refund", 2, "cancelled")]


def test_a_loop_written_by_hand(repo):
    model, settings = Scripted(replies=[asks(("refund", 1), ("mail", 2))]), config()
    messages = [HumanMessage("go")]
    messages.append(reply := model.invoke(messages, settings))
    messages.append(refund.invoke(reply.tool_calls[0], settings))
    messages.append(ToolMessage("sent", tool_call_id="c1"))
    model.invoke(messages, settings)
    model.invoke(messages, settings)
    assert story(repo) == [("mail", 2, "unknown"), ("refund", 1, "ok")]


def test_arguments_that_a_node_changes(repo):
    def run(state):
        return {"messages": [refund.invoke(state["messages"][-1].tool_calls[0] | changed)]}

    changed = {"args": {"order": 2}}
    line(speaks(asks(("refund", 1))), ("run", run)).invoke(QUESTION, config())
    assert story(repo) == [("refund", 2, "ok")]
    asked = repo.log("--type", "intent")[0]["metadata"]["asked"]
    assert asked == {"action": "refund", "args": {"order": 1}}


def test_two_like_handlers_record_a_run_once(repo, drive):
    graph = agent(asks(("refund", 1), ("drop_db", 2)))
    settings = config()
    settings["callbacks"].append(Handler(models=False))
    drive(graph, QUESTION, settings)
    assert story(repo) == [("drop_db", 2, "protocol_error"), ("refund", 1, "ok")]
    assert len(repo.log("--type", "run_end")) == 1


def test_handlers_for_two_shards_each_record_it(repo):
    settings = config()
    settings["callbacks"].append(Handler(dsm.Recorder(shard="copy"), models=False))
    agent(asks(("refund", 1))).invoke(QUESTION, settings)
    assert [len(repo.actions(shard)) for shard in ("sessions", "copy")] == [1, 1]


def test_parallel_calls_with_one_id(repo, drive):
    reply = asks(("refund", 1), ("drop_db", 2), ("refund", 3))
    for call in reply.tool_calls:
        call["id"] = "c0"
    drive(agent(reply), QUESTION, config())
    assert story(repo) == [
        ("drop_db", 2, "protocol_error"),
        ("refund", 1, "ok"),
        ("refund", 3, "ok"),
    ]


def test_a_handler_on_the_model_and_the_tool_alone(repo):
    handlers = [Handler(models=False)]
    model = Scripted(replies=[asks(("refund", 1), ("drop_db", 2))], callbacks=handlers)
    create_agent(model, [refund.model_copy(update={"callbacks": handlers})]).invoke(QUESTION)
    assert story(repo) == [("drop_db", 2, "protocol_error"), ("refund", 1, "ok")]


def test_a_handoff_to_another_agent(repo, drive):
    @tool
    def transfer(order: int, state: Annotated[dict, InjectedState]) -> Command:
        """Hands the conversation over."""
        messages = [*state["messages"], ToolMessage("over to billing", tool_call_id="c0")]
        return Command(graph=Command.PARENT, goto="billing", update={"messages": messages})

    graph = StateGraph(MessagesState).add_edge(START, "desk")
    graph.add_node("desk", agent(asks(("transfer", 1)), tools=[transfer], checkpointer=None))
    graph.add_node("billing", agent(asks(("refund", 1)), checkpointer=None))
    drive(graph.compile(), QUESTION, config())
    assert story(repo) == [("refund", 1, "ok"), ("transfer", 1, "ok")]
    assert repo.log("--type", "error") == []


def test_a_reply_that_is_streamed_in_pieces(repo):
    class Streaming(Scripted):
        def _stream(self, *_, **__):
            for name, args in self.replies.pop() if self.replies else [(None, None)]:
                piece = {"name": name, "args": args, "id": name and "c0", "index": 0}
                yield ChatGenerationChunk(
                    message=AIMessageChunk("", tool_call_chunks=[piece] * bool(args))
                )

    model = Streaming(replies=[[("drop_db", '{"ord'), (None, 'er": 1}')]])
    list(create_agent(model, [refund]).stream(QUESTION, config(), stream_mode="messages"))
    assert story(repo) == [("drop_db", 1, "protocol_error")]
