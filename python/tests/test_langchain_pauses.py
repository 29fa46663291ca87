"""A call that waits for a person is paused, and stays one action."""

import inspect
import os

import pytest
from agents import QUESTION, Scripted, agent, ancestry, asks, config, refund, story
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from support import python

import dsm
from dsm.langchain import _pauses


@tool
def mail(order: int) -> str:
    """Sends a mail."""
    return "sent"


def reviewed(*replies, mode=None, **more):
    if mode and "interrupt_mode" not in inspect.signature(HumanInTheLoopMiddleware).parameters:
        pytest.skip("this release of LangChain reviews calls only together")
    review = HumanInTheLoopMiddleware(
        {"refund": True}, **({"interrupt_mode": mode} if mode else {})
    )
    return agent(*replies, tools=[refund, mail], middleware=[review], **more)


def decide(*decisions):
    return Command(resume={"decisions": list(decisions)})


def edit(name, order):
    return {"type": "edit", "edited_action": {"name": name, "args": {"order": order}}}


APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "too much"}


def test_each_decision_on_parallel_calls(repo, drive):
    graph = reviewed(asks(*[("refund", n) for n in range(4)], ("mail", 4), ("drop_db", 5)))
    drive(graph, QUESTION, config())
    assert [action[2:] for action in story(repo)] == [("paused",)] * 6
    question = repo.actions()[0][3][0]["value"]["action_requests"][0]
    assert (question["name"], question["args"]) == ("refund", {"order": 0})

    answer = decide(APPROVE, REJECT, edit("refund", 20), {"type": "respond", "message": "no need"})
    drive(graph, answer, config())
    assert story(repo) == [
        ("drop_db", 5, "paused", "protocol_error"),
        ("mail", 4, "paused", "ok"),
        ("refund", 0, "paused", "ok"),
        ("refund", 1, "paused", "denied"),
        ("refund", 2, "paused", "ok"),
        ("refund", 3, "paused", "denied"),
    ]
    assert [e["metadata"]["answer"] for e in repo.log("--type", "resume")] == [answer.resume] * 6
    results = repo.log("--type", "result")
    edited = [r for r in results if "args" in (r.get("metadata") or {})]
    assert [r["metadata"]["args"] for r in edited] == [{"order": 20}]
    assert edited[0]["content"]["result"]["content"] == "refunded 20"
    assert ["paused" in e["content"] for e in repo.log("--type", "run_end")] == [True, False]
    assert repo.log("--type", "error") == []


@pytest.mark.parametrize(("decision", "outcome"), [(APPROVE, "ok"), (REJECT, "denied")])
def test_a_review_of_each_call(repo, drive, decision, outcome):
    graph = reviewed(asks(("refund", 1), ("mail", 2)), mode="per_call")
    drive(graph, QUESTION, config())
    drive(graph, Command(resume=decision), config())
    assert story(repo) == [("mail", 2, "ok"), ("refund", 1, "paused", outcome)]


def test_an_edit_to_another_tool_is_that_tools_action(repo):
    graph = reviewed(asks(("refund", 1)))
    graph.invoke(QUESTION, config())
    graph.invoke(decide(edit("mail", 2)), config())
    assert story(repo) == [("mail", 2, "ok"), ("refund", 1, "paused", "denied")]


def test_a_bad_answer_leaves_the_call_waiting(repo):
    graph = reviewed(asks(("refund", 1)))
    graph.invoke(QUESTION, config())
    with pytest.raises(ValueError, match="does not match"):
        graph.invoke(decide(), config())
    assert story(repo) == [("refund", 1, "paused")]


def test_pauses_in_turns_that_reuse_a_call_id(repo, drive):
    graph = reviewed(asks(("refund", 1)), asks(("refund", 2)), asks(("refund", 3)))
    for given in (QUESTION, decide(REJECT), decide(APPROVE), decide(REJECT)):
        drive(graph, given, config(models=True))
    assert [action[2:] for action in story(repo)] == [
        ("paused", outcome) for outcome in ("denied", "ok", "denied")
    ]


@pytest.mark.parametrize("elsewhere", [True, False])
@pytest.mark.parametrize("again", [True, False])
def test_new_input_in_place_of_an_answer(repo, again, elsewhere):
    graph = reviewed(asks(("refund", 1)), asks(("refund", 2)) if again else AIMessage("fine"))
    for given in (QUESTION, QUESTION, decide(APPROVE))[: 2 + again]:
        if elsewhere:
            _pauses._paused_here.clear()  # all that a process remembers of a pause
        graph.invoke(given, config())
    want = [("refund", 1, "paused", "cancelled"), ("refund", 2, "paused", "ok")]
    assert story(repo) == want[: 1 + again]


def test_threads_that_share_a_session_keep_their_own_pauses(repo, client):
    recorder = dsm.Recorder(client, session_id="all")
    graph = reviewed(asks(("refund", 1)), asks(("refund", 2)))
    for thread, given in (("a", QUESTION), ("b", QUESTION), ("a", decide(APPROVE))):
        graph.invoke(given, config(thread, recorder))
    assert story(repo) == [("refund", 1, "paused", "ok"), ("refund", 2, "paused")]


def test_an_answer_in_another_process(repo):
    program = f"""
        import pickle, sys
        sys.path.append({os.path.dirname(__file__)!r})
        from test_langchain_pauses import *

        saver, parts = InMemorySaver(), ("storage", "writes", "blobs")
        if os.path.exists("saved"):
            for part, saved in zip(parts, pickle.load(open("saved", "rb"))):
                getattr(saver, part).update(saved)
            reviewed(checkpointer=saver).invoke(decide(APPROVE, REJECT), config())
        else:
            graph = reviewed(asks(("refund", 1), ("refund", 2)), checkpointer=saver)
            graph.invoke(QUESTION, config())
            with open("saved", "wb") as file:
                pickle.dump([dict(getattr(saver, part)) for part in parts], file)
    """
    assert [python(program), python(program)] == ["", ""]
    assert story(repo) == [("refund", 1, "paused", "ok"), ("refund", 2, "paused", "denied")]


def test_a_breakpoint_before_the_tools(repo, drive):
    graph = agent(asks(("refund", 1), ("refund", 2)), interrupt_before=["tools"])
    drive(graph, QUESTION, config())
    assert repo.log("--type", "run_end")[0]["content"]["paused"] == []
    drive(graph, None, config())
    assert story(repo) == [("refund", n, "paused", "ok") for n in (1, 2)]


def test_an_answer_put_into_the_state_at_a_breakpoint(repo):
    graph = agent(asks(("refund", 1)), interrupt_before=["tools"])
    graph.invoke(QUESTION, config())
    refusal = {"messages": [ToolMessage("no", tool_call_id="c0", status="error")]}
    graph.update_state({"configurable": {"thread_id": "t1"}}, refusal, as_node="tools")
    graph.invoke(None, config())
    assert story(repo) == [("refund", 1, "paused", "denied")]


@pytest.mark.parametrize("nested", [False, True])
def test_a_node_that_asks(repo, drive, nested):
    def confirm(_):
        return {"messages": [interrupt("Sure?") + interrupt("Really?")]}

    graph = StateGraph(MessagesState).add_node(confirm).add_edge(START, "confirm")
    if nested:
        graph = StateGraph(MessagesState).add_node("sub", graph.compile()).add_edge(START, "sub")
    graph = graph.compile(checkpointer=InMemorySaver())
    for given in (QUESTION, Command(resume="yes"), Command(resume="indeed")):
        drive(graph, given, config())
    assert story(repo) == [("node:confirm", None, "paused", "paused", "ok")]
    assert [action[3][0]["value"] for action in repo.actions()[:2]] == ["Sure?", "Really?"]
    assert [e["metadata"]["answer"] for e in repo.log("--type", "resume")] == ["yes", "indeed"]
    assert repo.log("--type", "error") == []


def test_a_review_inside_an_agent_that_a_tool_runs(repo, drive):
    clerk = reviewed(asks(("refund", 2)), checkpointer=None, name="clerk")

    @tool
    def delegate(order: int) -> str:
        """Hands over to another agent."""
        return clerk.invoke(QUESTION)["messages"][-1].content

    boss = agent(asks(("delegate", 1)), tools=[delegate], name="boss")
    drive(boss, QUESTION, config())
    drive(boss, decide(APPROVE), config())
    assert story(repo) == [("delegate", 1, "paused", "ok"), ("refund", 2, "paused", "ok")]
    resumed = repo.log("--type", "resume")[-1]
    assert ancestry(repo, resumed) == ["boss", "tools", "delegate", "tools"]


def test_a_paused_call_with_a_secret_and_no_call_id(repo):
    @tool
    def login(password: str) -> str:
        """Asks first."""
        return interrupt("Log in?")

    graph = StateGraph(MessagesState).add_edge(START, "node")
    graph.add_node("node", lambda _: {"messages": [login.invoke({"password": "CANARY"})]})
    graph = graph.compile(checkpointer=InMemorySaver())
    graph.invoke(QUESTION, config())
    graph.invoke(Command(resume="yes"), config())
    assert story(repo) == [("login", None, "paused", "ok")]


def test_another_graph_on_the_thread_leaves_a_pause_alone(repo):
    other = StateGraph(MessagesState).add_node("tidy", lambda _: {}).add_edge(START, "tidy")
    chain = reviewed(asks(("refund", 1))) | other.compile()
    chain.invoke(QUESTION, config())
    other.compile().invoke(QUESTION, config())
    assert "paused" in repo.log("--type", "run_end")[0]["content"]
    chain.invoke(decide(APPROVE), config())
    assert story(repo) == [("refund", 1, "paused", "ok")]


def test_an_answer_that_does_not_fit_its_schema(repo):
    @tool("refund")
    def ask(order: int) -> int:
        """Asks for an amount."""
        return interrupt("How much?", response_schema=int)

    graph = agent(asks(("refund", 1)), tools=[ask])
    graph.invoke(QUESTION, config())
    with pytest.raises(ValueError, match="valid integer"):
        graph.invoke(Command(resume="plenty"), config())
    graph.invoke(Command(resume=5), config())
    assert story(repo) == [("refund", 1, "paused", "paused", "ok")]


def test_parallel_questions_answered_one_at_a_time(repo, drive):
    graph = reviewed(asks(("refund", 1), ("refund", 2)), mode="per_call")
    drive(graph, QUESTION, config())
    questions = {args["order"]: result for _, args, _, result in repo.actions()}
    for order, decision in ((2, REJECT), (1, APPROVE)):
        (question,) = questions[order]
        drive(graph, Command(resume={question["id"]: decision}), config())
    assert story(repo) == [
        ("refund", 1, "paused", "paused", "ok"),
        ("refund", 2, "paused", "denied"),
    ]


def test_the_functional_api(repo):
    model = Scripted(replies=[asks(("refund", 1))])
    think, act = (
        task(name="think")(lambda: model.invoke("go")),
        task(name="act")(lambda c: refund.invoke(c)),
    )

    @entrypoint(checkpointer=InMemorySaver())
    def clerk(_):
        (call,) = think().result().tool_calls
        interrupt("Sure?")
        return act(call).result()

    clerk.invoke("go", config())
    clerk.invoke(Command(resume="yes"), config())
    assert story(repo) == [("refund", 1, "paused", "ok")]
    assert ancestry(repo, repo.log("--type", "resume")[0]) == ["LangGraph", "clerk", "act"]


def test_a_pause_that_waited_in_the_spool(repo, recorder):
    graph = reviewed(asks(("refund", 1), ("refund", 2)))
    recorder.event("prompt", "go")
    with repo.away():
        graph.invoke(QUESTION, config(recorder=recorder))
    graph.invoke(decide(APPROVE, REJECT), config())
    assert story(repo) == [("refund", 1, "paused", "ok"), ("refund", 2, "paused", "denied")]
