import asyncio
import uuid

import pytest
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import ParentCommand
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

import dsm
from dsm.langchain import Handler

QUESTION = {"messages": [("user", "go")]}


@tool
def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


@tool
def ask(question: str) -> str:
    """Asks a person."""
    return interrupt(question)


def agent(tools, *calls):
    """Returns a graph whose model makes the calls at once, and then answers."""
    calls = [{"name": name, "args": args, "id": f"c{i}"} for i, (name, args) in enumerate(calls)]
    script = [AIMessage("", tool_calls=calls), AIMessage("done")]
    model = FakeMessagesListChatModel(responses=script)
    graph = StateGraph(MessagesState)
    graph.add_node(
        "model", lambda state, config: {"messages": [model.invoke(state["messages"], config)]}
    )
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    return graph.compile(checkpointer=InMemorySaver())


def config(handler):
    return {"callbacks": [handler], "configurable": {"thread_id": "t-1"}}


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda runnable, *args: runnable.invoke(*args)
    return lambda runnable, *args: asyncio.run(runnable.ainvoke(*args))


def test_a_graph_with_parallel_tools(repo, invoke):
    handler = Handler()
    graph = agent([add], *[("add", {"a": n, "b": 1}) for n in range(8)])
    assert invoke(graph, QUESTION, config(handler))["messages"][-1].content == "done"

    tools = repo.actions()
    assert repo.said() == ["go", "", "done"]
    got = sorted(
        (args["a"], name, outcome, result["content"]) for name, args, outcome, result in tools
    )
    assert got == [(n, "add", "ok", str(n + 1)) for n in range(8)]

    entries = repo.log("sessions")
    assert (entries[0]["type"], entries[-1]["type"]) == ("prompt", "run_end")
    assert {(e["session_id"], e["source"]) for e in entries} == {("t-1", "langchain")}
    assert handler.recorder.client.verify()


def test_a_tool_message_is_recorded_with_its_content_and_status(repo, recorder):
    handler, run = Handler(recorder), uuid.uuid4()
    handler.on_tool_start({"name": "t"}, "text", run_id=run)
    handler.on_tool_end(ToolMessage("ok", tool_call_id="c1"), run_id=run)
    ((_, args, outcome, result),) = repo.actions()
    assert (args, outcome, result["content"], result["status"]) == ("text", "ok", "ok", "success")


@pytest.mark.parametrize("handled", [True, False])
def test_a_failed_tool_is_not_a_success(repo, recorder, invoke, handled):
    @tool
    def fail() -> str:
        """Fails."""
        raise ToolException("out of stock")

    fail.handle_tool_error = handled
    call = {"type": "tool_call", "name": "fail", "args": {}, "id": "c1"}
    invoke(fail.with_fallbacks([RunnableLambda(str)]), call, config(Handler(recorder)))
    ((name, args, outcome, result),) = repo.actions()
    assert (name, args, outcome) == ("fail", {}, "tool_error")
    assert "out of stock" in str(result)


def test_a_pause_is_completed_by_another_handler(repo, invoke):
    graph = agent([ask], ("ask", {"question": "ok?"}))
    invoke(graph, QUESTION, config(Handler(models=False)))
    ((_, _, outcome, result),) = repo.actions()
    assert (outcome, result[0]["value"]) == ("paused", "ok?")

    invoke(graph, Command(resume="yes"), config(Handler(models=False)))
    assert [action[2] for action in repo.actions()] == ["paused", "ok"]
    assert repo.actions()[1][3]["content"] == "yes"
    intent, resume = repo.log("--type", "intent", "--type", "resume")
    assert (resume["links"], resume["content"]) == ([intent["id"]], intent["content"])
    assert dsm.Client().orphans() == []


def test_a_resumed_node_runs_its_earlier_tools_anew(repo, recorder):
    @tool
    def step(n: int) -> str:
        """Asks before the second step."""
        return interrupt("ok?") if n == 2 else "fine"

    def node(state):
        return {"messages": [step.invoke({"n": 1}), step.invoke({"n": 2})]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    graph = graph.compile(checkpointer=InMemorySaver())
    graph.invoke(QUESTION, config(Handler(recorder)))
    graph.invoke(Command(resume="yes"), config(Handler(recorder)))
    steps = [(args["n"], outcome) for _, args, outcome, _ in repo.actions()]
    assert steps == [(1, "ok"), (2, "paused"), (1, "ok"), (2, "ok")]
    assert len(repo.log("--type", "intent")) == 3


def test_a_handoff_is_not_a_failure(repo, recorder):
    @tool
    def hand_off() -> None:
        """Leaves for a node of the parent graph."""
        raise ParentCommand(Command(goto="billing"))

    with pytest.raises(ParentCommand):
        hand_off.invoke({}, config(Handler(recorder)))
    assert [(action[2], action[3]["goto"]) for action in repo.actions()] == [("ok", "billing")]


def test_a_streamed_chain_keeps_its_input_and_its_token_counts(repo, recorder):
    usage = {"input_tokens": 3, "output_tokens": 1, "total_tokens": 4}
    model = FakeMessagesListChatModel(responses=[AIMessage("hi", usage_metadata=usage)])
    list((RunnableLambda(str) | model).stream("hello", config(Handler(recorder))))
    assert repo.totals() == (1, {"input_tokens": 3, "output_tokens": 1})
    steps = repo.steps("prompt", "model_call")
    assert [step["type"] for step in steps] == ["prompt", "model_call"]
    assert steps[0]["content"] == {"prompt": "hello"}


def test_a_cancelled_tool(repo, recorder):
    async def main():
        started = asyncio.Event()

        @tool
        async def wait() -> None:
            """Waits."""
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(wait.ainvoke({}, config(Handler(recorder))))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert [action[2] for action in repo.actions()] == ["cancelled"]


def test_retrievers_plain_models_and_custom_events(repo, client):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("page")]

    def chain(query):
        dispatch_custom_event("progress", {"done": 1})
        return FakeListLLM(responses=["answer"]).invoke(Shelf().invoke(query)[0].page_content)

    RunnableLambda(chain).invoke("q", config(Handler(dsm.Recorder(client, session_id="mine"))))
    (found,) = repo.actions("--session", "mine")
    assert (*found[:2], found[3][0]["page_content"]) == ("retriever:Shelf", {"query": "q"}, "page")
    assert repo.said("--session", "mine") == ["q", "answer"]
    assert repo.log("--type", "custom")[0]["content"] == {"name": "progress", "data": {"done": 1}}


def test_the_tool_gets_a_secret_and_the_trail_does_not(repo, recorder):
    @tool
    def fetch(req: dict) -> bool:
        """Fetches."""
        return req["headers"][0]["Authorization"] == "Bearer CANARY-1"

    graph = agent([fetch], ("fetch", {"req": {"headers": [{"Authorization": "Bearer CANARY-1"}]}}))
    assert graph.invoke(QUESTION, config(Handler(recorder)))["messages"][-2].content == "true"
    assert b"CANARY" not in repo.plain_bytes()
    assert "CANARY" not in repo.run("export", "sessions", "--format", "jsonl")


def test_an_unwritable_store(repo, client, invoke, caplog):
    ran = []

    @tool
    def pay() -> None:
        """Pays."""
        ran.append(True)

    lenient, strict = (Handler(dsm.Recorder(client, strict=strict)) for strict in (False, True))
    with repo.away():
        with pytest.raises(dsm.NotRecorded):
            invoke(pay, {}, config(strict))
        assert ran == []
        invoke(pay, {}, config(lenient))
    assert ran == [True]
    assert "not recorded" in caplog.text
    invoke(pay, {}, config(strict))
    assert [action[2] for action in repo.actions()] == ["denied", "ok", "ok"]
