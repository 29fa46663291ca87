import json
import os
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import verifier
from forgery import Shard
from support import python

import dsm


def test_entries(repo, client, tmp_path):
    (tmp_path / "note.txt").write_text("attached")
    first = client.append("notes", None)
    second = client.append(
        "notes",
        {"text": "café"},
        type="note",
        session_id="s",
        source="me",
        metadata={"n": 1},
        links=[first],
        attach="note.txt",
    )
    entry = client.show(second)
    assert entry == repo.log("notes")[1]
    assert (entry["type"], entry["session_id"], entry["source"]) == ("note", "s", "me")
    assert (entry["links"], entry["metadata"]) == ([first], {"n": 1})
    assert entry["blobs"][0]["size"] == len("attached")
    assert [e["id"] for e in client.log("notes")] == [second, first]
    assert [e["id"] for e in client.log("notes", reverse=True)] == [first, second]
    assert [e["id"] for e in client.log(grep="café", type="note", limit=5)] == [second]


def test_a_session(repo, client):
    with client.start_session(source="billing") as session:
        intent = session.act("refund", {"order": 1042})
        session.snapshot({"step": 1})
        assert [orphan["id"] for orphan in client.orphans()] == [intent]
        dsm.Session(client, session.id).confirm(intent, "declined", "tool_error")
    entries = repo.log("sessions")
    assert [e["type"] for e in entries] == [
        "session_start",
        "intent",
        "snapshot",
        "result",
        "session_end",
    ]
    assert {(e["session_id"], e["source"]) for e in entries} == {(session.id, "billing")}
    assert repo.actions() == [("refund", {"order": 1042}, "tool_error", "declined")]
    assert client.orphans(session_id=session.id) == []
    with pytest.raises(dsm.Error) as refusal:
        session.act("too late")
    assert refusal.value.code == "refused"


def test_a_session_keeps_its_limit(client):
    session = client.start_session("s-1", cooldown_seconds=3600)
    session.act("first")
    with pytest.raises(dsm.Error, match="try again in"):
        session.act("second")


def test_memory(client):
    seen = client.append("notes", "the invoice")
    fact = client.remember("fact", "order 1042 was paid twice", source_refs=[("notes", seen)])
    draft = client.remember("hypothesis", "a draft")
    final = client.remember("hypothesis", "the final word", supersedes=draft)
    assert client.show(final)["content"]["supersedes"] == [draft]
    decision = client.remember("decision", "refund once", depends_on=fact, confidence=0.9)
    entry = client.show(decision)
    assert (entry["type"], entry["links"], entry["content"]["confidence"]) == (
        "decision",
        [fact],
        0.9,
    )
    assert client.explain(decision)["supporting_chain"]["facts"][0]["entry_hash"] == fact
    assert client.recall("-paid", shards="agent_memory", limit=1)["matches"][0]["id"] == fact
    assert client.context("paid", max_tokens=500)["sections"]["verified_facts"][0]["id"] == fact
    with pytest.raises(dsm.Error, match="no decision"):
        client.explain("abcdef")
    with pytest.raises(dsm.Error) as missing:
        client.remember("inference", "unfounded", depends_on=["v1:" + "1" * 64])
    assert missing.value.code == "not_found"


def test_verify(repo, client):
    assert not client.verify(), "verifying nothing is never OK"
    client.append("notes", "honest")
    verdict = client.verify(keys=repo.run("key", "show") + "\n")
    assert (bool(verdict), verdict.trust, verdict.findings) == (True, "pinned", [])
    assert client.verify(keys=[repo.run("key", "new")]).status == "UNTRUSTED"

    Shard(repo.path, "notes").replace(0, b"honest", b"forged").save()
    verdict = client.verify(shards=["notes"])
    assert (bool(verdict), verdict.status, verdict.findings[0]["seq"]) == (False, "TAMPERED", 0)


def test_readers_do_not_take_a_revoked_keys_word(repo, client):
    client.append("notes", "honest")
    repo.run("key", "add", "--agent", "bot", "--shard", "notes")
    repo.run("append", "notes", "forged", "--as", "bot")
    repo.run("key", "revoke", "bot", "--reason", "stolen", "--after", "notes@0")
    entries = client.log("notes")
    assert ["unverified" in next(entries) for _ in range(2)] == [True, False]
    with pytest.raises(dsm.Error, match="not verified"):
        next(entries)
    with pytest.raises(dsm.Error, match="not verified"):
        client.show("notes@1")


def test_a_rollback_fails_verify_and_leaves_one_gap(repo, client, tmp_path):
    client.append("sessions", "kept")
    old = shutil.copytree(repo.path, tmp_path / "old")
    client.append("sessions", "lost")
    shutil.rmtree(repo.path)
    old.rename(repo.path)
    for _ in range(2):
        with dsm.Client(repo.path) as later:
            dsm.Recorder(later).event("note")
    assert [entry["content"]["lost"] for entry in repo.log("--type", "gap")] == [1]
    verdict = client.verify()
    assert (bool(verdict), verdict.findings[0]["code"]) == (False, "behind_local_mark")


def test_secrets_are_redacted_in_every_kind_of_entry(repo):
    secret = {"req": {"headers": [{"Authorization": "Bearer CANARY-1"}]}, "pin": "CANARY-2"}
    with dsm.Client(redact_keys=["pin"], redact_patterns=[r"CANARY-3"]) as client:
        client.append("notes", secret)
        client.remember("fact", "the code is CANARY-3")
        with client.start_session(metadata=secret) as session:
            session.confirm(session.act("get", secret), secret)
            session.snapshot(secret)
    assert b"CANARY" not in repo.plain_bytes()
    assert repo.log("notes")[0]["metadata"] == {"redacted": 2}

    with dsm.Client(redact=False) as client:
        assert client.show(client.append("notes", secret))["content"] == secret


def test_a_file_is_kept_out_by_its_name(repo):
    with dsm.Client(redact_files=["*.csv"]) as client, client.start_session() as session:
        session.confirm(session.act("read", {"path": "patients.csv"}), "CANARY,flu")
        session.confirm(session.act("read", {"path": "notes.txt"}), "in the open")
    assert b"CANARY" not in repo.plain_bytes()
    assert b"in the open" in repo.plain_bytes()
    with pytest.raises(ValueError, match="turned off"):
        dsm.Client(redact=False, redact_files=["*.csv"])


def test_a_writer_key(repo):
    repo.run("key", "add", "--agent", "bot", "--shard", "notes")
    with dsm.Client(agent="bot") as client:
        assert client.show(client.append("notes", 1))["key"] != repo.run("key", "show")
        with pytest.raises(dsm.Error) as refusal:
            client.append("other", 1)
    assert pickle.loads(pickle.dumps(refusal.value)).code == "refused"


def test_a_missing_binary_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(dsm.NotInstalled, match=r"go install \./cmd/dsm"):
        dsm.Recorder()


def test_a_missing_repository_says_how_to_make_one(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    client = dsm.Client()
    for call in (lambda: client.append("a", 1), client.verify, lambda: list(client.log())):
        with pytest.raises(dsm.Error, match="no dsm repository") as error:
            call()
        assert "dsm init" in error.value.hint


def test_the_repository_is_that_of_the_first_directory(repo, monkeypatch, tmp_path_factory):
    with dsm.Client() as client:
        monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
        assert client.append("notes", 1) == repo.log("notes")[0]["id"]


def test_each_thread_gets_its_own_reply(repo, client):
    def write(n):
        try:
            return client.append(
                "bad name" if n % 10 == 0 else "notes", [n, "x" * (n % 7 * 20_000)]
            )
        except dsm.Error as error:
            return error.code

    with ThreadPoolExecutor(48) as pool:
        replies = list(pool.map(write, range(200)))
    stored = {entry["content"][0]: entry["id"] for entry in repo.log("notes")}
    assert replies == [stored[n] if n % 10 else "invalid" for n in range(200)]


def test_forked_children_write_one_chain(repo):
    """The parent forks while its other thread is in the middle of a request."""
    python("""
        import dsm, os, threading
        client, done = dsm.Client(), threading.Event()
        def chatter():
            while not done.is_set():
                client.append("parent", 0)
        client.append("parent", 0)
        thread = threading.Thread(target=chatter)
        thread.start()
        children = []
        for child in range(8):
            if (pid := os.fork()) == 0:
                ids = [client.append("shared", [child, n]) for n in range(50)]
                os._exit(client.show(ids[-1])["content"] != [child, 49])
            children.append(pid)
        done.set()
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 8
        thread.join()
        client.append("parent", 0)
        client.close()
    """)
    assert len({json.dumps(e["content"]) for e in repo.log("shared")}) == 400
    verdict = verifier.verify(repo.path)
    assert (verdict.status, len(verdict.ids["shared"])) == ("OK", 400)


def test_a_client_can_be_sent_to_another_process(repo, recorder):
    recorder.event("original")
    pickle.loads(pickle.dumps(recorder)).event("copy")
    recorder.event("original")
    entries = repo.log("--session", recorder.session_id)
    assert [entry["type"] for entry in entries] == ["original", "copy", "original"]


def test_a_dead_process_is_replaced(repo, client):
    client.append("notes", 1)
    process = client._pipe._process._popen
    process.kill()
    process.wait()
    assert client.append("notes", 2) == repo.log("notes")[1]["id"]


def test_a_torn_tail_is_recovered_and_said_so(repo, client, caplog):
    client.append("notes", 1)
    pack = repo.path / "packs/notes/open.pack"
    with pack.open("ab") as file:
        file.write(pack.read_bytes()[:60])
    assert client.append("notes", 2) == repo.log("notes")[1]["id"]
    assert "note:" in caplog.text
    assert client.verify()


def interrupt_next_read(monkeypatch, interruption):
    def read(*args):
        monkeypatch.setattr(os, "read", real)
        interruption()
        return real(*args)

    real = os.read
    monkeypatch.setattr(os, "read", read)


def test_an_interrupted_call_leaves_no_stale_reply(client, monkeypatch):
    client.append("notes", "before")
    interrupt_next_read(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        client.append("notes", "interrupted")
    signal.signal(signal.SIGINT, previous)
    assert client.show(client.append("notes", "after"))["content"] == "after"


def test_a_signal_handler_may_write_during_a_call(client, monkeypatch):
    ids = [client.append("notes", "before")]
    interrupt_next_read(monkeypatch, lambda: ids.append(client.append("notes", "handler")))
    ids.append(client.append("notes", "outer"))
    assert [client.show(id)["content"] for id in ids] == ["before", "handler", "outer"]


def test_a_write_at_exit_passes_a_thread_that_stopped_with_the_lock(repo, client, monkeypatch):
    stopped = threading.Thread(target=client._pipe._lock.acquire)
    stopped.start()
    stopped.join()
    monkeypatch.setattr("sys.is_finalizing", lambda: True)
    client.append("notes", "goodbye")
    assert [entry["content"] for entry in repo.log("notes")] == ["goodbye"]


def test_the_first_write_may_come_from_a_finalizer_at_exit(repo):
    python("""
        import dsm

        class Agent:
            client = dsm.Client()
            def __del__(self):
                self.client.append("notes", "goodbye")

        agent = Agent()
    """)
    assert [entry["content"] for entry in repo.log("notes")] == ["goodbye"]
