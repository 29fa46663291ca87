"""Each request has its own session, whatever records it and wherever it runs."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import test_crewai as crews
from agents import QUESTION, agent, ancestry, asks, config
from crewai.tools import tool as crew_tool
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

import dsm
from dsm.crewai import Listener
from dsm.langchain import Handler

USERS = [f"user-{n}" for n in range(4)]


@pytest.fixture
def note(recorder):
    return recorder.tool(lambda user: None, name="note")


def check(repo, calls=1):
    """Checks that each user's calls are in that user's session, and nothing in any other."""
    entries = repo.log("sessions")
    assert {entry["session_id"] for entry in entries} == set(USERS)
    intents = [(e["session_id"], e["content"]["args"]) for e in entries if e["type"] == "intent"]
    assert sorted(intents, key=str) == [(u, {"user": u}) for u in USERS for _ in range(calls)]
    assert len(repo.actions()) == len(intents)


def at_once(serve):
    """Serves each user on a thread, once all are inside their sessions."""
    inside = threading.Barrier(len(USERS))

    def request(user):
        with dsm.session(user):
            inside.wait(60)
            serve(user)

    with ThreadPoolExecutor(len(USERS)) as pool:
        list(pool.map(request, USERS))


def as_tasks(serve):
    async def request(user):
        with dsm.session(user):
            await asyncio.sleep(0)
            await asyncio.create_task(serve(user))

    async def main():
        await asyncio.gather(*map(request, USERS))

    asyncio.run(main())


def test_threads_and_tasks(repo, recorder, note):
    @recorder.tool
    async def wait(user):
        await asyncio.to_thread(note, user)

    at_once(note)
    as_tasks(wait)
    check(repo, calls=3)


def test_blocks_nest_and_end(repo, client):
    recorder = dsm.Recorder(client, session_id="own")
    with dsm.session("a", metadata={"plan": "free"}) as a:
        with dsm.session(7), a:
            recorder.event("e")
        with pytest.raises(KeyError), dsm.session(7):
            {}[recorder.event("e")]
        recorder.begin("act", metadata={"n": 1}).end()
    recorder.event("e")
    entries = repo.log("sessions")
    assert [e["session_id"] for e in entries] == ["a", "7", "a", "a", "own"]
    assert entries[2]["metadata"] == {"n": 1, "session": {"plan": "free"}}
    with pytest.raises(ValueError, match="needs an ID"):
        dsm.session(None)


def test_work_that_is_handed_to_a_pool(repo, note):
    with ThreadPoolExecutor(2) as pool:
        for user in USERS:
            pool.submit(dsm.session(user).bind(note), user)
    check(repo)


def test_streams_that_are_read_in_turns_and_in_new_contexts(repo, recorder, note):
    def plain(user):
        for _ in range(2):
            yield note(user)

    @recorder.tool
    def decorated(user):
        yield
        yield note(user)

    def with_a_block(user):
        with dsm.session(user):
            yield

    streams = [dsm.session(user).bind(plain(user)) for user in USERS]
    for user in USERS:
        with dsm.session(user):
            next(stream := decorated(user))
        streams.append(stream)
    blocks = [with_a_block(user) for user in USERS]
    for _ in range(3):
        for stream in streams:
            contextvars.copy_context().run(next, stream, None)
        for stream in blocks:  # they end in the order in which they began
            next(stream, None)
    check(repo, calls=4)
    note("nobody")
    assert repo.log("sessions")[-1]["session_id"] == recorder.session_id


def test_async_streams(repo, note):
    async def answer(user):
        try:
            yield note(user)
        finally:
            note(user)

    async def main():
        streams = [dsm.session(user).bind(answer)(user) for user in USERS]
        for stream in streams:
            await anext(stream)
        for stream in streams:
            await stream.aclose()

    asyncio.run(main())
    check(repo, calls=2)


def graph_for(user, function):
    reply = asks(("note", 0))
    reply.tool_calls[0]["args"] = {"user": user}
    return agent(reply, tools=[function])


@tool("note")
def note_tool(user: str) -> None:
    """Notes."""


def test_one_handler(repo):
    settings = config("one thread", models=True)
    at_once(lambda user: graph_for(user, note_tool).invoke(QUESTION, settings))
    as_tasks(lambda user: graph_for(user, note_tool).ainvoke(QUESTION, settings))
    check(repo, calls=2)
    assert [repo.said("--session", user) for user in USERS] == [["go", "", "done"] * 2] * 4


def test_a_run_stays_in_the_session_in_which_it_began(repo):
    streams = []
    for user in USERS:
        with dsm.session(user):
            streams.append(graph_for(user, note_tool).stream(QUESTION, config()))
            next(streams[-1])
    with dsm.session("the reader's"):
        for stream in streams:
            list(stream)
    check(repo)


def test_a_chain_may_open_sessions_of_its_own(repo, recorder):
    def serve(_):
        for user in USERS:
            with dsm.session(user):
                note_tool.invoke({"user": user})

    with dsm.session(USERS[0]):
        RunnableLambda(serve).invoke(1, config(recorder=recorder))
    check(repo)


def test_a_configs_metadata_and_tags_are_kept(repo):
    agent().invoke(QUESTION, config(models=True) | {"metadata": {"plan": "free"}, "tags": ["eu"]})
    labelled = [e for e in repo.log("sessions") if {"tags", "config"} & e["metadata"].keys()]
    assert [e["type"] for e in labelled] == ["run_start", "run_end"]
    metadata = labelled[0]["metadata"]
    assert (metadata["config"], metadata["tags"]) == ({"plan": "free"}, ["eu"])


def test_a_decorated_tool_under_a_handler_is_one_action(repo, recorder, note, drive):
    @tool
    @recorder.tool
    def refund(order: int, again: bool = True) -> None:
        """Refunds."""
        note("inner")
        if again:
            refund.func(order, again=False)

    drive(agent(asks(("refund", 1)), tools=[refund]), QUESTION, config(recorder=recorder))
    outer, inner = ["LangGraph", "tools"], ["LangGraph", "tools", "refund"]
    intents = repo.log("--type", "intent")
    assert [(e["content"]["action"], ancestry(repo, e)) for e in intents] == [
        ("refund", outer),
        *[(action, inner) for action in ("note", "refund", "note")],
    ]
    assert {entry["session_id"] for entry in repo.log("sessions")} == {"t1"}


def test_a_handler_does_not_stand_in_for_a_stricter_decorator(repo, client):
    @tool
    @dsm.Recorder(client, strict=True).tool
    def pay() -> None:
        """Pays."""

    with repo.away(), pytest.raises(dsm.NotRecorded):
        pay.invoke({}, {"callbacks": [Handler(dsm.Recorder(client))]})


@pytest.mark.parametrize("script", [crews.native, crews.as_text])
def test_one_listener(repo, recorder, script):
    @crew_tool
    @recorder.tool
    def note(user: str) -> str:
        """Notes."""
        return "noted"

    def crew(user, in_background=False):
        team = crews.crew(script(("note", {"user": user})), note)
        team.tasks[0].async_execution = in_background
        return team

    with Listener(recorder):
        at_once(lambda user: crew(user, in_background=True).kickoff())
        as_tasks(lambda user: crew(user).akickoff())
    check(repo, calls=2)
    assert [len(repo.log("--type", "model_call", "--session", user)) for user in USERS] == [4] * 4
