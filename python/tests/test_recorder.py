"""The decorator, and the rules of all recorders."""

import asyncio
import functools
import inspect
import os
import signal
import threading

import pytest
from support import python

import dsm


def test_a_function(repo, recorder):
    @recorder.tool
    def login(user, password, retries=3):
        """Logs in."""
        assert [entry["type"] for entry in repo.log("sessions")] == ["intent"]
        user.append("changed")
        return password == "CANARY"

    assert login(["me"], "CANARY") is True
    args = {"user": ["me"], "password": "[REDACTED]", "retries": 3}
    assert repo.actions() == [("login", args, "ok", True)]
    assert repo.log("sessions")[0]["metadata"] == {"redacted": 1}
    assert (login.__doc__, str(inspect.signature(login))) == (
        "Logs in.",
        "(user, password, retries=3)",
    )


def test_methods_and_names(repo, recorder):
    class Agent:
        @recorder.tool(name="agent.search")
        def search(self, query):
            return query

        @recorder.tool
        @staticmethod
        def stop():
            pass

    Agent().search("q")
    Agent().stop()
    assert repo.actions() == [("agent.search", {"query": "q"}, "ok", "q"), ("stop", {}, "ok", None)]


@pytest.mark.parametrize(
    ("error", "outcome"), [(ValueError("no"), "tool_error"), (KeyboardInterrupt("no"), "cancelled")]
)
def test_an_exception_passes_through(repo, recorder, error, outcome):
    @recorder.tool
    def fail():
        raise error

    with pytest.raises(type(error)) as raised:
        fail()
    assert raised.value is error
    assert repo.actions() == [
        ("fail", {}, outcome, {"type": type(error).__name__, "message": "no"})
    ]


def test_wrong_arguments_are_recorded_and_raised_by_the_function(repo, recorder):
    login = recorder.tool(name="login")(lambda password: None)
    with pytest.raises(TypeError, match="takes 1 positional"):
        login("CANARY", 2)
    args = {"password": "[REDACTED]", "*": [2], "**": {}}
    assert repo.actions()[0][:3] == ("login", args, "tool_error")


def test_async_functions(repo, recorder):
    @recorder.tool
    async def double(n):
        await asyncio.sleep(0)
        return 2 * n

    async def slow():
        return "done"

    hidden = recorder.tool(functools.wraps(slow)(lambda: slow()))

    async def main():
        return await asyncio.gather(*map(double, range(20)), hidden())

    assert inspect.iscoroutinefunction(double)
    assert asyncio.run(main()) == [*range(0, 40, 2), "done"]
    want = [("double", {"n": n}, "ok", 2 * n) for n in range(20)] + [("slow", {}, "ok", "done")]
    assert sorted(repo.actions(), key=str) == sorted(want, key=str)


def test_the_event_loop_runs_during_a_write_and_may_cancel_it(repo, client, recorder, monkeypatch):
    writing, release, ask = threading.Event(), threading.Event(), client._ask

    def held(*request):
        writing.set()
        assert release.wait(300)
        return ask(*request)

    monkeypatch.setattr(client, "_ask", held)

    @recorder.tool
    async def never():
        pytest.fail("it was cancelled")

    async def main():
        task = asyncio.create_task(never())
        await asyncio.to_thread(writing.wait)
        task.cancel()
        release.set()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [entry["type"] for entry in repo.log("sessions")] == ["intent", "result"]
    assert repo.actions()[0][2] == "cancelled"


def test_generators(repo, recorder):
    @recorder.tool
    def echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"

    @recorder.tool
    async def count():
        yield 1
        yield 2

    async def main():
        return [n async for n in count()]

    talk = echo()
    assert [next(talk), talk.send("sent"), talk.throw(KeyError()), *talk] == [
        "first",
        "sent",
        "caught",
    ]
    assert asyncio.run(main()) == [1, 2]
    talk = echo()
    next(talk)
    talk.close()
    assert [action[2:] for action in repo.actions()[:2]] == [
        ("ok", ["first", "sent", "caught"]),
        ("ok", [1, 2]),
    ]
    last = repo.log("sessions")[-1]
    assert (last["content"]["outcome"], last["metadata"]) == ("cancelled", {"yielded": ["first"]})


def gaps(repo):
    return [entry["content"] for entry in repo.log("--type", "gap")]


@pytest.mark.parametrize("running", [False, True], ids=["from the start", "midway"])
def test_an_unwritable_store_warns_and_is_written_late(repo, recorder, caplog, running):
    double = recorder.tool(name="double")(lambda n: 2 * n)
    if running:
        double(0)
    with repo.away():
        assert [double(n) for n in (1, 2, 3)] == [2, 4, 6]
    assert "not recorded" in caplog.text
    double(4)
    assert gaps(repo) == []
    assert [action[3] for action in repo.actions()] == [0] * running + [2, 4, 6, 8]
    assert recorder.client.verify()


def test_an_outage_is_one_warning_a_minute(repo, recorder, caplog, monkeypatch):
    for outage in (1, 2):
        with repo.away():
            for n in range(3):
                recorder.event("note", n)
        recorder.event("note", "back")
        assert len(caplog.records) == outage
    monkeypatch.setattr("dsm._recorder._QUIET", 0)
    with repo.away():
        for n in range(2):
            recorder.event("note", n)
    assert len(caplog.records) == 4


def test_the_spool_outlives_the_process(repo):
    program = f"""
        import dsm
        assert dsm.Recorder(dsm.Client({str(repo.path)!r})).tool(abs)(-1) == 1
    """
    with repo.away():
        assert "dsm: intent not recorded" in python(program)
    assert python(program) == ""
    assert [action[3] for action in repo.actions()] == [1, 1]


def test_events_that_never_reach_dsm_are_a_gap_too(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    recorder = dsm.Recorder()
    recorder.event("before init")
    recorder.event("before init")
    repo = request.getfixturevalue("repo")
    recorder.event("after")
    recorder.event("after")
    ((lost, reasons),) = [(gap["lost"], gap["reasons"]) for gap in gaps(repo)]
    assert (lost, gaps(repo)[0]["sessions"]) == (2, [recorder.session_id])
    assert "no dsm repository" in reasons[0]


def test_a_gap_is_recorded_at_exit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python("""
        import dsm, subprocess
        dsm.tool(abs)(-1)
        subprocess.run(["dsm", "init"], check=True)
    """)
    assert [entry["content"]["lost"] for entry in dsm.Client().log(type="gap")] == [2]


def test_an_intent_that_was_missed_is_written_late(repo, recorder):
    with repo.away():
        call = recorder.begin("refund", {"order": 1})
    call.end("done")
    assert repo.actions() == [("refund", {"order": 1}, "ok", "done")]
    assert repo.log("--type", "intent")[0]["metadata"] == {"late": True}


def test_strict_stops_the_action(repo, client):
    ran, strict = [], dsm.Recorder(client, strict=True)

    @strict.tool
    async def later():
        ran.append("async")

    with repo.away():
        for action in (lambda: strict.tool(ran.append)("sync"), lambda: asyncio.run(later())):
            with pytest.raises(dsm.NotRecorded, match="cannot be recorded"):
                action()
    assert ran == []
    asyncio.run(later())
    assert ran == ["async"]
    assert [action[2] for action in repo.actions()] == ["denied", "denied", "ok"]


def test_strict_keeps_the_result_of_an_action_that_ran(repo, client):
    away = repo.away()
    assert dsm.Recorder(client, strict=True).tool(lambda: away.__enter__() or "ran")() == "ran"
    away.__exit__(None, None, None)


def test_ctrl_c_reaches_the_agent_and_not_dsm(repo):
    python(f"""
        import dsm, os, signal
        os.setpgrp()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        @dsm.tool
        def wait():
            os.killpg(os.getpid(), {int(signal.SIGINT)})
            while True:
                pass
        try:
            wait()
        except KeyboardInterrupt:
            pass
    """)
    assert [entry["type"] for entry in repo.log("sessions")] == ["intent", "result"]
    assert repo.actions()[0][2] == "cancelled"


def test_odd_labels_are_kept_in_the_body(repo, client):
    session = os.fsdecode(b"\xff") + "s" * 300
    dsm.Recorder(client, session_id=session).begin("a\udcff").end()
    assert [action[0] for action in repo.actions()] == [r"a\udcff"]
    assert repo.log("sessions")[0]["metadata"]["session_id"] == r"\udcff" + "s" * 300


def test_a_generator_that_reuses_its_item(repo, recorder):
    @recorder.tool
    def progress():
        state = {}
        for state["done"] in range(2):
            yield state

    list(progress())
    assert repo.actions()[0][3] == [{"done": 0}, {"done": 1}]


def test_a_lazy_proxy_that_cannot_load(repo, recorder):
    class Lazy:
        @property
        def __class__(self):
            raise RuntimeError("outside of a request")

    echo, lazy = recorder.tool(lambda value: value), Lazy()
    assert echo(lazy) is lazy
    assert echo({lazy: 1}) == {lazy: 1}
    assert [action[2] for action in repo.actions()] == ["ok", "ok"]


def test_a_raw_header_of_bytes_and_text(repo, recorder):
    recorder.event("headers", [(b"cookie", "CANARY"), ("cookie", b"CANARY")])
    assert repo.log("sessions")[0]["content"] == [["cookie", "[REDACTED]"]] * 2
