"""Sessions, nesting, errors, and what the handler holds on to."""

import asyncio
import gc
import json
import threading
import uuid

import pytest
from agents import QUESTION, agent, ancestry, asks, config, refund, story
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import dsm
from dsm.langchain import Handler, _handler, _runs


def sessions(repo):
    listed = json.loads(repo.run("session", "list", "--json"))["sessions"]
    return {session["session_id"]: session for session in listed}


@pytest.mark.parametrize(
    "around",
    [
        lambda graph: graph | (lambda _: 1),
        lambda graph: RunnableLambda(lambda given: given) | graph,
        lambda graph: RunnableLambda(lambda given: graph.invoke(given)),
    ],
    ids=["before", "after", "inside"],
)
def test_the_thread_is_the_session_of_a_graph_in_a_chain(repo, drive, around):
    @tool("refund")
    def ask(order: int) -> str:
        """Asks first."""
        return interrupt("Sure?")

    chain = around(agent(asks(("refund", 1)), asks(("refund", 2)), tools=[ask]))
    for thread, given in (("t1", QUESTION), ("t2", QUESTION), ("t1", Command(resume="yes"))):
        drive(chain, given, config(thread))
    assert story(repo) == [("refund", 1, "paused", "ok"), ("refund", 2, "paused")]
    assert {name: s["actions"] for name, s in sessions(repo).items()} == {"t1": 1, "t2": 1}
    assert ["paused" in e["content"] for e in repo.log("--type", "run_end")] == [True, True, False]


def test_a_chain_that_serves_several_threads_is_in_none_of_them(repo, recorder):
    graph = agent()

    def serve(_):
        for thread in ("t1", "t2"):
            graph.invoke(QUESTION, {"configurable": {"thread_id": thread}})

    RunnableLambda(serve).invoke("both", {"callbacks": [Handler(recorder)]})
    starts = [(e["session_id"], e["content"]["name"]) for e in repo.log("--type", "run_start")]
    assert starts == [(recorder.session_id, "serve"), ("t1", "LangGraph"), ("t2", "LangGraph")]


def test_each_entry_names_its_parent_and_its_agent(repo, drive):
    clerk = agent(asks(("refund", 2), ("drop_db", 3)), name="clerk", checkpointer=None)

    @tool
    def delegate(order: int) -> str:
        """Hands over to another agent."""
        return clerk.invoke(QUESTION)["messages"][-1].content

    drive(
        agent(asks(("delegate", 1)), tools=[delegate], name="boss"), QUESTION, config(models=True)
    )
    entries = repo.log("--type", "intent", "--type", "model_call")
    assert {
        (e["content"].get("action", "reply"), e["metadata"]["agent"], *ancestry(repo, e))
        for e in entries
    } == {
        ("reply", "boss", "boss", "model"),
        ("delegate", "boss", "boss", "tools"),
        ("reply", "clerk", "boss", "tools", "delegate", "model"),
        ("refund", "clerk", "boss", "tools", "delegate", "tools"),
        ("drop_db", "clerk", "boss", "tools", "delegate", "model"),
    }
    assert [action[2:] for action in story(repo)] == [("ok",), ("protocol_error",), ("ok",)]


@pytest.mark.parametrize("nested", [False, True])
def test_a_run_that_raises_is_one_error_with_its_node(repo, drive, nested):
    graph = StateGraph(MessagesState).add_edge(START, "charge")
    graph = graph.add_sequence([("charge", lambda _: {}), ("ship", lambda _: 1 / 0)]).compile()
    if nested:
        graph = StateGraph(MessagesState).add_node("sub", graph).add_edge(START, "sub").compile()
    with pytest.raises(ZeroDivisionError):
        drive(graph, QUESTION, config())
    assert [e["content"]["name"] for e in repo.log("--type", "node")][-2:] == ["charge", "ship"]
    (error,) = repo.log("--type", "error")
    want = {"message": "division by zero", "type": "ZeroDivisionError", "node": "ship"}
    assert error["content"] == want
    assert ancestry(repo, error) == ["LangGraph", *["sub"] * nested, "ship"]
    assert sessions(repo)["t1"]["failures"] == 1


def test_an_error_that_a_failed_action_stands_for_is_not_counted_again(repo, drive):
    @tool("refund")
    def broken(order: int) -> str:
        """Fails."""
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        drive(agent(asks(("refund", 1)), tools=[broken]), QUESTION, config("tool"))
    for thread, models in (("model", True), ("unseen model", False)):
        with pytest.raises(OSError, match="overloaded"):
            drive(agent(OSError("overloaded")), QUESTION, config(thread, models=models))
    errors = [(e["session_id"], e["content"]["node"]) for e in repo.log("--type", "error")]
    assert errors == [("model", "model"), ("unseen model", "model")]
    assert [action[2] for action in repo.actions()] == ["tool_error"]
    assert [session["failures"] for session in sessions(repo).values()] == [1, 1, 1]


def test_a_graph_that_runs_out_of_steps(repo):
    with pytest.raises(GraphRecursionError):
        agent(asks(("refund", 1)), asks(("refund", 2))).invoke(
            QUESTION, config() | {"recursion_limit": 3}
        )
    assert story(repo) == [("refund", 1, "ok"), ("refund", 2, "cancelled")]
    assert len(repo.log("--type", "error")) == 1


def test_a_stream_that_is_dropped(repo):
    stream = agent(asks(("refund", 1))).stream(QUESTION, config())
    next(stream)
    stream.close()
    assert (story(repo), repo.log("--type", "error")) == ([("refund", 1, "cancelled")], [])


def test_a_run_that_is_cancelled_while_an_intent_is_written(repo):
    async def main():
        loop = asyncio.get_running_loop()
        over = threading.Event()

        class Cancelling(Handler):
            def on_tool_start(self, *args, **event):
                super().on_tool_start(*args, **event)
                loop.call_soon_threadsafe(task.cancel)
                over.wait(60)

        settings = config() | {"callbacks": [Cancelling(models=False)]}
        task = asyncio.create_task(agent(asks(("refund", 1))).ainvoke(QUESTION, settings))
        await asyncio.wait([task])
        over.set()

    asyncio.run(main())
    assert story(repo) == [("refund", 1, "cancelled")]


def test_runs_at_once_that_share_a_session_and_call_ids(repo, recorder):
    settings = {"callbacks": [Handler(recorder, models=False)]}
    graphs = [agent(asks(("refund", n), ("drop_db", n)), checkpointer=None) for n in range(10)]

    async def main():
        await asyncio.gather(*(graph.ainvoke(QUESTION, settings) for graph in graphs))

    asyncio.run(main())
    assert story(repo) == [("drop_db", n, "protocol_error") for n in range(10)] + [
        ("refund", n, "ok") for n in range(10)
    ]


def test_strict_mode_stops_an_approved_call_that_cannot_be_recorded(repo, client):
    ran = []

    @tool("refund")
    def pay(order: int) -> None:
        """Pays."""
        ran.append(order)

    graph = agent(asks(("refund", 1)), tools=[pay], interrupt_before=["tools"])
    settings = config(recorder=dsm.Recorder(client, strict=True))
    graph.invoke(QUESTION, settings)
    with repo.away(), pytest.raises(dsm.NotRecorded):
        graph.invoke(None, settings)
    assert ran == []


def test_a_value_that_cannot_be_read_does_not_break_a_strict_agent(repo, client):
    class Awkward(dict):
        def values(self):
            raise RuntimeError("not now")

    graph = StateGraph(dict).add_node("node", lambda _: Awkward(a=1)).add_edge(START, "node")
    settings = config(recorder=dsm.Recorder(client, strict=True))
    assert graph.compile().invoke({}, settings) == {"a": 1}


def test_nothing_of_a_finished_run_is_kept(repo):
    graph = agent(asks(("refund", 1), ("drop_db", 2)), interrupt_before=["tools"])
    graph.invoke(QUESTION, config(models=True))
    graph.invoke(None, config(models=True))
    refund.invoke({"order": 1}, config())
    gc.collect()
    assert [value for value in gc.get_objects() if type(value) is _runs.Run] == []


def test_runs_that_never_end_are_given_up(repo, recorder, monkeypatch):
    monkeypatch.setattr(_handler, "_runs", runs := _runs.Runs(size=100, stragglers=2))
    handler = Handler(recorder)
    for _ in range(5):
        handler.on_chain_start({}, {}, run_id=(chain := uuid.uuid4()))
        handler.on_tool_start({"name": "t"}, "", run_id=uuid.uuid4(), parent_run_id=chain)
        handler.on_chain_end({}, run_id=chain)
    assert (len(runs), [action[2] for action in repo.actions()]) == (2, ["unknown"] * 3)
    for _ in range(500):
        handler.on_chain_start({}, {}, run_id=uuid.uuid4())
    assert len(runs) <= 100
