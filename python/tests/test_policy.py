"""A policy that is set holds for Python's recorders, with no option."""

import pytest
from langchain_core.tools import tool

import dsm
from dsm.langchain import Handler

POLICY = '{"agents":["*"],"forbidden_actions":["refund"],"approval_required":["pay"]}'


@pytest.fixture
def clerk(repo):
    repo.run("identity", "register", "clerk")
    with dsm.Client(repo.path, agent="clerk") as client:
        yield dsm.Recorder(client)


def test_a_policy_binds_a_recorder_that_is_running(repo, clerk):
    ran = []
    refund = clerk.tool(name="refund")(lambda: ran.append("refund"))
    pay = clerk.tool(name="pay")(lambda: ran.append("pay"))
    refund()
    repo.run("policy", "set", "-", stdin=POLICY)
    with pytest.raises(dsm.Denied, match="action_forbidden"):
        refund()
    with pytest.raises(dsm.Denied, match="holding"):
        pay()
    repo.run("policy", "approve", repo.run("policy", "pending").split("\n")[1].split()[0])
    pay()
    with repo.away(), pytest.raises(dsm.Denied, match="cannot be recorded"):
        refund()
    with pytest.raises(dsm.Denied), clerk.client.start_session() as session:
        session.act("refund")
    repo.run("flush")
    assert ran == ["refund", "pay"]
    outcomes = [action[2] for action in repo.actions()]
    assert outcomes == ["ok", "denied", "paused", "ok", "denied", "denied"]
    repo.run("policy", "verify")


def test_rules_see_the_arguments_of_a_function(repo, clerk):
    rules = '[{"effect":"deny","args":{"amount":{"above":500}},"reason":"too much"}]'
    repo.run("policy", "set", "-", stdin=f'{{"agents":["*"],"rules":{rules}}}')
    refund = clerk.tool(name="refund")(lambda amount=600: amount)
    assert refund(5) == 5
    for args in ((900,), ()):
        with pytest.raises(dsm.Denied, match=r"rule 1 .* too much"):
            refund(*args)
    repo.run("policy", "verify", "--complete")


def test_a_call_that_goes_on_is_judged_and_shown_as_it_then_is(repo, clerk):
    rules = '[{"effect":"ask","args":{"n":{"above":500}}}]'
    repo.run("policy", "set", "-", stdin=f'{{"agents":["*"],"rules":{rules}}}')

    def edit(before, after):
        asked = clerk._call("refund", {"n": before})
        asked._write_intent(None)
        asked.end(None, "paused")
        clerk._call("refund", {"n": after})._resume(asked.intent)

    edit(800, 2)
    with pytest.raises(dsm.Denied, match="holding"):
        edit(1, 900)
    assert '{"n":900}' in repo.run("policy", "pending")
    repo.run("policy", "verify")


def test_a_call_that_goes_on_is_decided(repo, clerk):
    asked = clerk._call("refund", {"n": 1})
    asked._write_intent(None)
    asked.end(None, "paused")
    failed = clerk.begin("refund")
    repo.run("policy", "set", "-", stdin=POLICY)
    with pytest.raises(dsm.Denied):
        clerk._call("refund", {"n": 1})._resume(asked.intent)
    with pytest.raises(dsm.Denied):
        failed._retry("timeout", "refund", None, None)
    assert [action[2] for action in repo.actions()] == ["paused", "denied", "denied"]
    repo.run("policy", "verify", "--complete")


def test_watching_stops_nothing(repo, clerk):
    repo.run("policy", "set", "-", stdin=POLICY)
    with dsm.Client(repo.path, agent="clerk", watch=True) as client:
        dsm.Recorder(client).begin("refund").end()
    assert "ran_without_leave" in repo.call("policy", "verify").stdout


def test_langchain_does_not_run_a_denied_tool(repo, clerk, drive, caplog):
    ran = []

    @tool
    def refund() -> None:
        """Refunds."""
        ran.append(True)

    repo.run("policy", "set", "-", stdin=POLICY)
    with pytest.raises(dsm.Denied):
        drive(refund, {}, {"callbacks": [Handler(clerk)]})
    caplog.clear()  # LangChain also logs what a handler raises
    assert ran == []
    assert [action[2] for action in repo.actions()] == ["denied"]
