"""A secret argument goes from the errors that quote it, in every entry of the run."""

import contextlib

import pytest
import test_crewai as crews
from agents import QUESTION, agent, config
from crewai.tools import tool as crew_tool
from crewai.tools.tool_failure import ToolExecutionFailedError, ToolFailurePolicy
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from pydantic import ValidationError, validate_call

from dsm.crewai import Listener


def login(user: str, password: int) -> str:
    """Logs in."""
    return user


# Pydantic quotes a long value by its two ends.
@pytest.fixture(params=["CANARY", "CANARY-" + "q7Zx" * 20 + "-CANARY"], ids=["whole", "shortened"])
def args(request, repo):
    yield {"user": "ada", "password": request.param}
    assert "tool_error" in [action[2] for action in repo.actions()]
    assert b"valid integer" in repo.plain_bytes()
    assert repo.log("--grep", "CANARY") == []
    assert b"CANARY" not in repo.plain_bytes()


def test_a_function(recorder, args):
    with pytest.raises(ValidationError, match="CANARY"):
        recorder.tool(validate_call(login))(**args)


@pytest.mark.parametrize("pause", [False, True])
def test_an_agent(args, pause):
    reply = AIMessage("", tool_calls=[{"name": "login", "args": args, "id": "c0"}])
    graph = agent(reply, tools=[tool(login)], interrupt_before=["tools"] * pause)
    for given in (QUESTION, None)[: 1 + pause]:
        graph.invoke(given, config(models=True))


def test_a_chain_that_raises(args):
    with pytest.raises(ValidationError, match="CANARY"):
        (RunnableLambda(lambda _: args) | tool(login)).invoke("go", config())


@pytest.mark.parametrize("policy", [None, ToolFailurePolicy.RAISE])
@pytest.mark.parametrize("script", [crews.native, crews.as_text])
def test_a_crew(recorder, args, script, policy):
    failing = crew_tool(login)
    failing.tool_failure_policy = policy
    with Listener(recorder), contextlib.suppress(ToolExecutionFailedError):
        crews.crew(script(("login", args)), failing).kickoff()
