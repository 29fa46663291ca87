"""Explicit writing and reading: entries, sessions, memory and the verdict."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from ._errors import Error
from ._outcome import Outcome
from ._pipe import Pipe
from ._program import Program, StrPath
from ._values import encode, members
from ._verdict import Verdict, read_verdict

Metadata = Mapping[str, object] | None
Json = dict[str, Any]


class Client:
    """A connection to a repository. Threads may share it, and it survives a fork.

    A method that writes returns the entry's ID once that is durable, and raises
    `Error` otherwise. Secrets are redacted unless `redact` is false; `redact_keys`,
    `redact_patterns` (RE2) and `redact_files` (globs) add to the built-in rules.
    `agent` picks the signing key, and the repository is found as by the command line
    unless `data_dir` is given.
    With `watch`, a policy's decisions are recorded and no action is stopped.
    """

    def __init__(
        self,
        data_dir: StrPath | None = None,
        *,
        agent: str | None = None,
        watch: bool = False,
        redact: bool = True,
        redact_keys: Iterable[str] = (),
        redact_patterns: Iterable[str] = (),
        redact_files: Iterable[str] = (),
        binary: StrPath = "dsm",
    ) -> None:
        rules = {
            "keys": _texts(redact_keys),
            "patterns": _texts(redact_patterns),
            "files": _texts(redact_files),
        }
        if any(rules.values()) and not redact:
            raise ValueError("redaction is turned off and also given rules")
        self._redact = encode(rules if any(rules.values()) else bool(redact))
        self._program = Program(binary, data_dir)
        flags = [*_flags(as_=agent), *(["--watch"] if watch else [])]
        self._pipe = Pipe(self._program, ["append", "--batch", "--recorder", *flags])
        self._settings = (*self._program.identity(), agent, watch, self._redact)

    def close(self) -> None:
        """Ends the dsm process. Nothing is lost without this, and a later write starts another."""
        self._pipe.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, op: str, given: str) -> Json:
        return self._pipe.ask(f'{{"op":"{op}","redact":{self._redact}{given}}}\n')

    def _write(self, op: str, given: Mapping[str, object], more: str = "") -> str:
        entry: str = self._ask(op, members(given) + more)["id"]
        return entry

    def append(
        self,
        shard: str,
        content: object,
        *,
        type: str | None = None,
        session_id: str | None = None,
        source: str | None = None,
        metadata: Metadata = None,
        links: Iterable[str] = (),
        attach: Iterable[StrPath] | StrPath = (),
    ) -> str:
        """Records an entry. `links` are full IDs, and `attach` names files."""
        given = {
            "shard": shard,
            "type": type,
            "session_id": session_id,
            "source": source,
            "metadata": metadata,
            "links": _texts(links) if links else None,
            "attach": _paths(attach) if attach else None,
        }
        return self._write("append", given, ',"content":' + encode(content))

    def start_session(
        self,
        session_id: str | None = None,
        *,
        source: str = "python",
        shard: str = "sessions",
        actions_per_day: int | None = None,
        cooldown_seconds: float | None = None,
        metadata: Metadata = None,
    ) -> "Session":
        """Begins a session. The limits hold for every process that acts in it."""
        given = {
            "session_id": session_id,
            "source": source,
            "shard": shard,
            "actions_per_day": actions_per_day,
            "cooldown_seconds": cooldown_seconds,
            "metadata": metadata,
        }
        return Session(self, self._ask("session.start", members(given))["session_id"], shard=shard)

    def remember(
        self,
        kind: Literal["fact", "hypothesis", "inference", "decision"],
        statement: str,
        *,
        depends_on: Iterable[str] = (),
        supersedes: Iterable[str] = (),
        source_refs: Iterable[tuple[str, str]] = (),
        confidence: float | None = None,
        allow_missing: bool = False,
        shard: str = "agent_memory",
        session_id: str | None = None,
        source: str | None = None,
        metadata: Metadata = None,
        attach: Iterable[StrPath] | StrPath = (),
    ) -> str:
        """Records a memory. It depends on or replaces others, and cites (shard, entry) pairs."""
        given = {
            "kind": kind,
            "statement": statement,
            "depends_on": _texts(depends_on),
            "supersedes": _texts(supersedes),
            "source_refs": [{"shard": name, "entry_hash": entry} for name, entry in source_refs],
            "confidence": confidence,
            "allow_missing": allow_missing,
            "shard": shard,
            "session_id": session_id,
            "source": source,
            "metadata": metadata,
            "attach": _paths(attach),
        }
        return self._write("memory.add", given)

    def explain(
        self,
        rev: str,
        *,
        shard: str | None = None,
        depth: int | None = None,
        keys: Iterable[str] = (),
    ) -> Json:
        """Returns what a decision rests on. Its "verification" says whether the shard holds."""
        args = _flags(shard=shard, depth=depth) + _each("key", keys)
        report = self._report("memory", "explain", *args, "--", rev)
        if "error" in report:
            raise Error(report["error"]["message"], "failed")
        return report

    def recall(self, query: str, *, shards: Iterable[str] = (), limit: int | None = None) -> Json:
        """Returns the best "matches", and the "problems" of any damage that it met."""
        return self._report(
            "recall", *_flags(max_count=limit), *_each("shard", shards), "--", query
        )

    def context(
        self,
        query: str,
        *,
        max_tokens: int | None = None,
        session_id: str | None = None,
        shards: Iterable[str] = (),
        keys: Iterable[str] = (),
    ) -> Json:
        """Returns the matches that verify, packed for a prompt."""
        args = _flags(max_tokens=max_tokens, session=session_id)
        args += _each("shard", shards) + _each("key", keys)
        return self._report("context", *args, "--", query)

    def orphans(self, *, shard: str | None = None, session_id: str | None = None) -> list[Json]:
        """Returns the intents that have no result."""
        output = self._program.output("orphans", "--json", *_flags(shard=shard, session=session_id))
        return [json.loads(line) for line in output.splitlines()]

    def show(self, rev: str) -> Json:
        """Returns one entry, or raises `Error` if its signature or signer fails."""
        (line,) = self._program.lines("show", "--json", "--", rev)
        entry: Json = json.loads(line)
        return entry

    def log(
        self,
        shard: str | None = None,
        *,
        session_id: str | None = None,
        source: str | None = None,
        type: str | None = None,
        since: str | None = None,
        until: str | None = None,
        grep: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> Iterator[Json]:
        """Yields entries as they are read, newest first unless `reverse`.

        One whose signature or signer fails has the key "unverified", and `Error` is
        raised after the last entry.
        """
        args = _flags(session=session_id, source=source, type=type, grep=grep, max_count=limit)
        args += _flags(since=since, until=until) + ["--reverse"] * reverse
        for line in self._program.lines("log", "--json", *args, *(["--", shard] if shard else [])):
            yield json.loads(line)

    def verify(self, *, keys: Iterable[str] = (), shards: Iterable[str] = ()) -> Verdict:
        """Verifies the repository. Without `keys`, it is trusted to say who may sign."""
        return read_verdict(self._report("verify", *_each("key", keys), *_each("shard", shards)))

    def _report(self, *args: str) -> Json:
        flags_end = args.index("--") if "--" in args else len(args)
        output = self._program.output(*args[:flags_end], "--json", *args[flags_end:])
        report: Json = json.loads(output)
        return report


class Session:
    """A session, from `Client.start_session`. Make one directly to join it by its ID.

    As a context manager it ends the session on the way out.
    """

    def __init__(self, client: Client, id: str, *, shard: str = "sessions") -> None:
        self.client = client
        self.id = id
        self.shard = shard
        self._ended = False

    def act(self, action: str, args: object = None, *, metadata: Metadata = None) -> str:
        """Records an intent. Run the action only once this returns."""
        return self._write("act", {"action": action, "args": args, "metadata": metadata})

    def confirm(
        self,
        intent: str,
        result: object = None,
        outcome: Outcome = "ok",
        *,
        metadata: Metadata = None,
        attach: Iterable[StrPath] | StrPath = (),
    ) -> str:
        """Records the result of an intent."""
        given = {"shard": self.shard, "intent": intent, "outcome": outcome, "result": result}
        more = members({"metadata": metadata, "attach": _paths(attach)})
        return self.client._write("session.confirm", given, more)

    def snapshot(self, state: object, *, metadata: Metadata = None) -> str:
        """Records the agent's state."""
        return self._write("snapshot", {"metadata": metadata}, ',"content":' + encode(state))

    def end(self, *, metadata: Metadata = None) -> str:
        """Closes the session. It then takes only the results of its open intents."""
        entry = self._write("end", {"metadata": metadata})
        self._ended = True
        return entry

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._ended:
            self.end()

    def _write(self, op: str, given: Mapping[str, object], more: str = "") -> str:
        labels = {"shard": self.shard, "session_id": self.id}
        return self.client._write("session." + op, {**labels, **given}, more)


def _flags(**values: object) -> list[str]:
    given = {name.strip("_").replace("_", "-"): v for name, v in values.items() if v is not None}
    return [f"--{name}={value}" for name, value in given.items()]


def _each(flag: str, values: Iterable[str]) -> list[str]:
    return [f"--{flag}={value.strip()}" for value in _texts(values) or []]


def _texts(given: Iterable[str]) -> list[str] | None:
    """Takes a lone string, which is an iterable of strings too, as a list of one."""
    return [given] if isinstance(given, str) else list(given) or None


def _paths(given: Iterable[StrPath] | StrPath) -> list[str] | None:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return [os.path.abspath(path) for path in paths] or None
