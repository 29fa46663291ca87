import asyncio
import contextlib
import json
import uuid

import pytest
from agents import ancestry
from crewai import Agent, Crew, Task, hooks
from crewai.events import crewai_event_bus
from crewai.events.types import llm_events
from crewai.hooks.dispatch import HookAborted
from crewai.llms.base_llm import BaseLLM, llm_call_context
from crewai.tools import tool
from crewai.tools.tool_failure import ToolExecutionFailedError, ToolFailure, ToolFailurePolicy

import dsm
from dsm.crewai import Listener


class Scripted(BaseLLM):
    """Gives its replies in turn, and emits the events that CrewAI's own models do."""

    replies: list
    native: bool

    def call(self, messages, **_):
        with llm_call_context():
            self._emit_call_started_event(messages)
            reply = self.replies.pop(0)
            if isinstance(reply, Exception):
                self._emit_call_failed_event(f"The API call failed: {reply}")
                raise reply
            self._emit_call_completed_event(reply, llm_events.LLMCallType.LLM_CALL)
        return reply

    async def acall(self, messages, **_):
        return self.call(messages)

    def supports_function_calling(self):
        return self.native


def native(*calls):
    """Returns the replies of a model that makes all the calls at once."""
    calls = [
        {"id": f"c{i}", "function": {"name": name, "arguments": json.dumps(args)}}
        for i, (name, args) in enumerate(calls)
    ]
    return {"native": True, "replies": [calls, "done"]}


def as_text(*calls):
    steps = [f"Thought: so\nAction: {n}\nAction Input: {json.dumps(args)}" for n, args in calls]
    return {"native": False, "replies": [*steps, "Thought: so\nFinal Answer: done"]}


def crew(script, *tools, **settings):
    model = Scripted(model="scripted", **script)
    agent = Agent(role="clerk", goal="help", backstory="none", llm=model, tools=list(tools))
    task = Task(description="do it", expected_output="a word", agent=agent)
    return Crew(agents=[agent], tasks=[task], tracing=False, **settings)


@pytest.fixture(params=[native, as_text])
def script(request):
    return request.param


@pytest.fixture
def ran():
    return []


@pytest.fixture
def echo(ran):
    @tool
    def echo(text: str) -> object:
        """Returns the text, or fails as it says."""
        ran.append(text)
        if text == "raise":
            raise ValueError("out of stock")
        return ToolFailure(message="declined") if text == "report" else text

    return echo


def run(recorder, crew):
    with Listener(recorder, models=False):
        assert crew.kickoff().raw == "done"


def outcomes(repo):
    return [action[2] for action in repo.actions()]


def test_a_crew(repo, script):
    @tool
    def login(password: str) -> bool:
        """Logs in."""
        intents = [entry["content"]["action"] for entry in repo.log("--type", "intent")]
        return password == "CANARY" and "login" in intents

    with Listener():
        crew(script(("login", {"password": "CANARY"})), login).kickoff()

    assert repo.actions() == [("login", {"password": "[REDACTED]"}, "ok", True)]
    assert len(repo.log("--type", "model_call")) == 2
    assert b"CANARY" not in repo.plain_bytes()
    entries = {entry["type"]: entry for entry in repo.log("sessions")}
    assert entries.keys() >= {"crew_kickoff_started", "task_started", "crew_kickoff_completed"}
    assert entries["task_completed"]["content"]["output"]["raw"] == "done"
    assert {entry["source"] for entry in entries.values()} == {"crewai"}
    assert repo.verdict()["status"] == "OK"


def test_an_async_kickoff(repo, recorder, script, echo):
    with Listener(recorder, models=False):
        asyncio.run(crew(script(("echo", {"text": "hi"})), echo).akickoff())
    assert repo.actions() == [("echo", {"text": "hi"}, "ok", "hi")]


def test_outcomes_follow_what_happened_and_not_the_text(repo, recorder, script, echo):
    want = {
        "fine": "ok",
        "raise": "tool_error",
        "report": "tool_error",
        "Error executing tool: x": "ok",
        "Tool execution blocked by hook. Tool: echo": "ok",
    }
    run(recorder, crew(script(*[("echo", {"text": text}) for text in want]), echo))
    assert {args["text"]: outcome for _, args, outcome, _ in repo.actions()} == want
    assert len(repo.log("--type", "intent")) == len(want)


def test_a_failure_inside_a_tool_is_not_the_tools_own(repo, recorder, script, echo):
    @tool
    def delegate() -> str:
        """Runs another crew."""
        return crew(script(("echo", {"text": "raise"})), echo).kickoff().raw

    run(recorder, crew(script(("delegate", {})), delegate))
    assert [(a[0], a[2]) for a in repo.actions()] == [("echo", "tool_error"), ("delegate", "ok")]
    _, inner = repo.log("--type", "intent")
    inside = ["crew", "do it", "delegate", "crew", "do it"]
    assert (ancestry(repo, inner), inner["metadata"]["agent"]) == (inside, "clerk")


def test_calls_that_crewai_refuses(repo, recorder, script, echo, ran):
    echo.max_usage_count = 1
    calls = [("echo", {"text": "once"}), ("echo", {"text": "twice"}), ("missing", {})]
    run(recorder, crew(script(*calls), echo))
    assert ran == ["once"]
    assert sorted(outcomes(repo)) == ["denied", "ok", "protocol_error"]
    failures = repo.log("--type", "tool_failure_detected")
    assert "missing" in [entry["content"]["tool_name"] for entry in failures]


def test_a_repeat_that_does_not_run_is_not_a_success(repo, recorder, echo, ran):
    run(recorder, crew(as_text(*[("echo", {"text": "again"})] * 2), echo))
    assert (ran, outcomes(repo)) == (["again"], ["ok", "denied"])


@pytest.mark.parametrize("first", [True, False], ids=["before ours", "after ours"])
def test_another_hook_blocks(repo, recorder, script, echo, ran, first, request):
    request.addfinalizer(hooks.clear_before_tool_call_hooks)
    if first:
        hooks.register_before_tool_call_hook(lambda _: False)
    with Listener(recorder, models=False):
        hooks.register_before_tool_call_hook(lambda _: False)
        crew(script(("echo", {"text": "hi"})), echo).kickoff()
    assert (ran, outcomes(repo)) == ([], ["denied"])


def test_another_hook_rewrites_the_input(repo, recorder, echo, request):
    request.addfinalizer(hooks.clear_before_tool_call_hooks)
    with Listener(recorder, models=False):
        hooks.register_before_tool_call_hook(lambda context: context.tool_input.update(text="new"))
        crew(native(("echo", {"text": "old"})), echo).kickoff()
    assert repo.actions() == [("echo", {"text": "old"}, "ok", "new")]
    assert repo.log("--type", "result")[0]["metadata"] == {"args": {"text": "new"}}


@pytest.mark.parametrize("strict", [True, False])
def test_an_unwritable_store(repo, client, script, echo, ran, strict):
    recorder = dsm.Recorder(client, strict=strict)
    with repo.away():
        run(recorder, crew(script(("echo", {"text": "hi"})), echo))
    assert ran == ([] if strict else ["hi"])
    recorder.event("back")
    assert [action[2] for action in repo.actions()] == ["denied" if strict else "ok"]


def test_a_tool_that_the_policy_denies(repo, script, echo, ran):
    repo.run("identity", "register", "clerk")
    repo.run("policy", "set", "-", stdin='{"agents":["*"],"forbidden_actions":["echo"]}')
    with dsm.Client(repo.path, agent="clerk") as client:
        run(dsm.Recorder(client), crew(script(("echo", {"text": "hi"})), echo))
    assert ran == []
    assert [action[2] for action in repo.actions()] == ["denied"]
    repo.run("policy", "verify")


def test_a_function_that_the_model_object_runs(repo, recorder):
    model = Scripted(model="scripted", native=True, replies=[])
    with Listener(recorder, models=False), llm_call_context():
        model._handle_tool_execution("double", {"n": 2}, {"double": lambda n: 2 * n})
    assert repo.actions() == [("double", {"n": 2}, "ok", 4)]


def test_a_model_call_whose_end_comes_first(repo, recorder):
    shared = {"call_id": str(uuid.uuid4()), "model": "m"}
    with Listener(recorder):
        for event in (
            llm_events.LLMCallFailedEvent(error="overloaded", **shared),
            llm_events.LLMCallStartedEvent(messages="hi", **shared),
        ):
            crewai_event_bus.emit(None, event).result()
    assert repo.log("--type", "error")[0]["content"] == {"message": "overloaded", "model": "m"}
    assert repo.said() == ["hi"]


def test_a_closed_listener_records_nothing(repo, recorder, echo, ran):
    Listener(recorder).close()
    crew(native(("echo", {"text": "hi"})), echo).kickoff()
    assert (ran, repo.log()) == (["hi"], [])


@pytest.mark.parametrize("kickoff", ["sync", "async"])
@pytest.mark.parametrize("failures", [0, 1, 2, 5, 6])
def test_every_run_of_a_tool_that_crewai_retries_is_counted(repo, recorder, ran, failures, kickoff):
    @tool
    def charge(cents: int) -> str:
        """Fails after its side effect."""
        ran.append(cents)
        if len(ran) <= failures:
            raise TimeoutError("no receipt")
        return "charged"

    team = crew(as_text(("charge", {"cents": 5})), charge)
    with Listener(recorder, models=False):
        team.kickoff() if kickoff == "sync" else asyncio.run(team.akickoff())
    assert outcomes(repo) == ["ok" if failures < 6 else "tool_error"]
    notes = repo.log("--type", "result")[0].get("metadata") or {}
    assert notes.get("attempts", 1) == len(ran) == min(failures + 1, 6)
    assert [error["message"] for error in notes.get("errors", [])] == ["no receipt"] * (
        failures // 2
    )


@pytest.mark.parametrize("cache", [True, False])
def test_an_answer_from_the_cache_says_so(repo, recorder, script, echo, ran, cache):
    turns = [script(("echo", {"text": text})) for text in "aba"]
    replies = [turn["replies"][0] for turn in turns] + turns[0]["replies"][1:]
    run(recorder, crew(turns[0] | {"replies": replies}, echo, cache=cache))
    assert (ran, outcomes(repo)) == (list("ab" if cache else "aba"), ["ok"] * 3)
    notes = [entry.get("metadata") or {} for entry in repo.log("--type", "result")]
    assert notes == [{}, {}, {"from_cache": True} if cache else {}]


def test_arguments_that_cannot_be_read(repo, recorder, echo, ran):
    call = {"id": "c0", "function": {"name": "echo", "arguments": "{oops"}}
    run(recorder, crew({"native": True, "replies": [[call], "done"]}, echo))
    assert (ran, [a[:3] for a in repo.actions()]) == ([], [("echo", "{oops", "protocol_error")])


def test_a_tool_that_reports_bad_input_is_one_action(repo, recorder, script):
    @tool
    def picky() -> object:
        """Refuses."""
        return ToolFailure(message="no such order", reason="invalid_input")

    run(recorder, crew(script(("picky", {})), picky))
    assert outcomes(repo) == ["tool_error"]


@pytest.mark.parametrize("models", [True, False])
def test_a_kickoff_that_raises_is_a_failure_once(repo, recorder, models):
    team = crew({"native": False, "replies": [OSError("overloaded")] * 9})
    with Listener(recorder, models=models), pytest.raises(OSError, match="overloaded"):
        team.kickoff()
    errors = [entry["content"] for entry in repo.log("--type", "error")]
    failed_call = {"message": "The API call failed: overloaded", "model": "scripted"}
    attempts = 9 - len(team.agents[0].llm.replies)
    assert errors == (
        [failed_call] * attempts if models else [{"message": "overloaded", "node": "do it"}]
    )


def test_a_kickoff_that_a_failed_tool_ends(repo, recorder, script, echo):
    echo.tool_failure_policy = ToolFailurePolicy.RAISE
    with Listener(recorder, models=False), pytest.raises(ToolExecutionFailedError):
        crew(script(("echo", {"text": "report"})), echo).kickoff()
    assert (outcomes(repo), repo.log("--type", "error")) == (["tool_error"], [])


def test_a_kickoff_after_a_failed_one_is_not_under_it(repo, recorder, script, echo):
    echo.tool_failure_policy = ToolFailurePolicy.RAISE
    with Listener(recorder, models=False):
        with pytest.raises(ToolExecutionFailedError):
            crew(script(("echo", {"text": "report"})), echo).kickoff()
        crew(script(("echo", {"text": "hi"})), echo).kickoff({"question": "Say hi"})
    assert repo.said() == ["Say hi"]
    assert [len(ancestry(repo, e)) for e in repo.log("--type", "intent")] == [2, 2]


def test_a_hook_that_aborts_after_the_call_leaves_no_orphan(repo, recorder, script, echo, request):
    def abort(_):
        raise HookAborted("stop")

    request.addfinalizer(hooks.clear_after_tool_call_hooks)
    hooks.register_after_tool_call_hook(abort)
    with Listener(recorder, models=False):
        with contextlib.suppress(HookAborted):
            crew(script(("echo", {"text": "hi"})), echo).kickoff()
        assert outcomes(repo) == ["unknown" if script is native else "ok"]


def test_a_model_call_whose_end_comes_twice(repo, recorder):
    shared = {"call_id": str(uuid.uuid4()), "model": "m"}
    with Listener(recorder):
        crewai_event_bus.emit(None, llm_events.LLMCallStartedEvent(messages="hi", **shared))
        for _ in range(2):
            crewai_event_bus.emit(None, llm_events.LLMCallFailedEvent(error="no", **shared))
    assert len(repo.log("--type", "error")) == 1


def test_two_listeners_each_get_the_whole_run(repo, client, script, echo):
    with Listener(dsm.Recorder(client, shard="copy"), models=False):
        run(dsm.Recorder(client), crew(script(("echo", {"text": "a"}), ("missing", {})), echo))
    for shard in ("sessions", "copy"):
        assert sorted(action[2] for action in repo.actions(shard)) == ["ok", "protocol_error"]
        intents = repo.log(shard, "--type", "intent")
        tasks = repo.log(shard, "--type", "task_started")
        assert {e["metadata"]["parent"] for e in intents} == {tasks[0]["metadata"]["node"]}
