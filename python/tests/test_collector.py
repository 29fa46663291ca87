"""An agent that has a token, and no repository and no key."""

import pickle
import subprocess
from pathlib import Path

import pytest
from agents import QUESTION, agent, asks, config, story
from langchain_core.tools import tool
from langgraph.types import Command, interrupt
from support import Repository

import dsm
from dsm.langchain import _pauses


class Collector:
    def __init__(self, repo, address):
        self.command = ["dsm", "--data-dir", repo.path, "serve", "--listen", address]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        with self.process.stdout as stdout:
            self.url = stdout.readline().removeprefix("listening on ").strip()
        self.command[-1] = self.url.removeprefix("http://")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def collector(repo):
    server = Collector(repo, "127.0.0.1:0")
    yield server
    server.kill()


@pytest.fixture
def token(repo):
    return repo.run("token", "add", "clerk")


@pytest.fixture
def remote(collector, token, tmp_path_factory, monkeypatch):
    """A client on another machine. Once it is made, the agent's environment is cleared."""
    monkeypatch.chdir(tmp_path_factory.mktemp("agent"))
    with monkeypatch.context() as patch:
        patch.setenv("DSM_SERVER", collector.url)
        patch.setenv("DSM_TOKEN", token)
        client = dsm.Client()
    with client:
        yield client


def test_a_graph_that_pauses(repo, remote, caplog):
    @tool("refund")
    def ask(order: int) -> str:
        """Asks first."""
        return interrupt("Sure?")

    graph = agent(asks(("refund", 1)), tools=[ask], interrupt_before=["tools"])
    for given in (QUESTION, None, Command(resume="yes")):
        graph.invoke(given, config(recorder=dsm.Recorder(remote), models=True))
    assert story(repo) == [("refund", 1, "paused", "paused", "ok")]
    assert (repo.said(), repo.totals()[0], caplog.text) == (["go", "", "done"], 2, "")
    assert (repo.verdict()["status"], list(Path().iterdir())) == ("OK", [])


def test_an_outage(repo, collector, remote):
    recorder = dsm.Recorder(remote)
    double = recorder.tool(lambda n: 2 * n, name="double")
    assert double(1) == 2
    collector.kill()
    assert double(2) == 4
    recorder.model_call("m", "done", {"input_tokens": 9})
    with pytest.raises(dsm.NotRecorded):
        dsm.Recorder(remote, strict=True).begin("pay")
    with pytest.raises(dsm.Error):
        remote.append("sessions", "not spooled")
    collector.start()
    remote.close()  # a new process does not wait before it tries again
    assert double(3) == 6
    assert [action[1:3] for action in repo.actions()] == [
        ({"n": 1}, "ok"),
        ({"n": 2}, "ok"),
        (None, "denied"),
        ({"n": 3}, "ok"),
    ]
    assert (repo.totals(), repo.log("--type", "gap")) == ((1, {"input_tokens": 9}), [])


def test_the_token_is_only_in_the_environment(repo, remote, token):
    dsm.Recorder(remote).event("note", f"my token is {token}")
    assert token not in str(remote._pipe._process._popen.args)
    assert token.encode() not in pickle.dumps(remote) + repo.plain_bytes()
    assert len(repo.log("--type", "note")) == 1


def test_which_setting_comes_first(repo, collector, token, tmp_path, monkeypatch):
    (local := Repository(tmp_path / "local")).run("init")
    (tmp_path / "token").write_text(token + "\n")
    with monkeypatch.context() as patch:
        patch.setenv("DSM_SERVER", collector.url)
        patch.setenv("DSM_TOKEN_FILE", "token")
        patch.setenv("DSM_DATA_DIR", str(local.path))
        with dsm.Client() as remote, dsm.Client(local.path) as named:
            remote.append("sessions", "far")
            named.append("sessions", "near")
            assert named.verify()
    assert [[e["content"] for e in r.log("sessions")] for r in (repo, local)] == [["far"], ["near"]]


def test_reading_says_why_it_cannot(remote):
    for read in (
        remote.verify,
        remote.orphans,
        lambda: list(remote.log()),
        lambda: remote.show("x"),
    ):
        with pytest.raises(dsm.Error, match="can only write") as raised:
            read()
        assert raised.value.code == "refused"


def test_another_process_resumes_by_the_call_id(repo, collector, remote):
    @tool("refund")
    def ask(order: int) -> str:
        """Asks first."""
        return interrupt("Sure?")

    graph = agent(asks(("refund", 1)), tools=[ask], interrupt_before=["tools"])
    for given in (QUESTION, None, Command(resume="yes")):
        if isinstance(given, Command):
            collector.kill()
        graph.invoke(given, config(recorder=dsm.Recorder(remote)))
        remote.close()
        _pauses._unreadable.clear()
        _pauses._paused_here.clear()
    collector.start()
    remote.append("sessions", "delivers the spool first")
    assert story(repo) == [("refund", 1, "paused", "paused", "ok")]
