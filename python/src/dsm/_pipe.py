"""The connection to `dsm append --batch`."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import weakref
from collections import deque
from typing import IO, Any, cast

from ._errors import UNAVAILABLE, Denied, Error, from_stderr
from ._fork import reset_in_children
from ._program import Program

log = logging.getLogger("dsm")

# Few enough that their replies fit the pipe, so that all can be sent before one is read.
_MAX_TOGETHER = 32
_BARE_ID = len('{"id":"v1:"}') + 64
_MAY_BE_THERE = "the entry may or may not be there"

# The first finalize imports a module, which would fail in a write made as Python exits.
weakref.finalize(log, int).detach()


class _Request:
    __slots__ = ("line", "reply")

    def __init__(self, line: bytes) -> None:
        self.line = line
        self.reply: bytes | Error | None = None


class Pipe:
    """Sends requests to one dsm process, which it starts, and starts again, as needed.

    There is no background thread, so a lone caller pays for no hand-over. Whichever
    thread has the lock sends the requests of all that wait, and they share an fsync.
    """

    def __init__(self, program: Program, args: list[str]) -> None:
        self._program = program
        self._args = args
        self._process: _Process | None = None
        self._lock = threading.RLock()
        self._waiting: deque[_Request] = deque()
        self._busy = False
        reset_in_children(self)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy, or one sent to another process, starts a dsm of its own."""
        return Pipe, (self._program, self._args)

    def ask(self, text: str) -> dict[str, Any]:
        """Returns the reply to a request once its entry is durable."""
        # A lone surrogate becomes the JSON escape for itself.
        request = _Request(text.encode("utf-8", "backslashreplace"))
        self._waiting.append(request)
        self._forget_stopped_threads()
        with self._lock:
            if self._busy:  # a signal handler or a finalizer has cut into an exchange
                self._waiting.remove(request)
                with contextlib.closing(Pipe(self._program, self._args)) as spare:
                    return spare.ask(text)
            try:
                self._busy = True
                while request.reply is None:
                    self._exchange()
            finally:
                self._busy = False
        if isinstance(request.reply, Error):
            raise Error(*request.reply.args)
        if len(request.reply) == _BARE_ID and request.reply.startswith(b'{"id":"'):
            return {"id": request.reply[7:-2].decode()}  # nearly every reply, and quicker so
        reply: dict[str, Any] = json.loads(request.reply)
        if "error" in reply:
            kind = Denied if reply["error"]["code"] == "denied" else Error
            error = kind(*(reply["error"][part] for part in ("message", "code", "hint")))
            error.spooled = reply.get("spooled")
            raise error
        return reply

    def _exchange(self) -> None:
        requests: list[_Request] = []
        try:
            while self._waiting and len(requests) < _MAX_TOGETHER:
                requests.append(self._waiting.popleft())
            if self._process is not None and self._process.has_exited():
                self._stop()
            if self._process is None:
                self._process = _Process(self._program, self._args)
            self._process.send(b"".join([request.line for request in requests]))
            for request in requests:
                request.reply = self._process.receive()
        except BaseException as cause:
            # Replies may be unread, and must not be taken for those of later requests.
            error = cause if isinstance(cause, Error) else Error("interrupted", hint=_MAY_BE_THERE)
            for request in requests:
                request.reply = request.reply or error
            self._stop()
            if error is not cause:
                raise

    def _forget_stopped_threads(self) -> None:
        """At exit a daemon thread may have stopped for good with the lock, in mid-exchange."""
        if sys.is_finalizing():
            self._lock = threading.RLock()

    def close(self) -> None:
        self._forget_stopped_threads()
        with self._lock:
            if not self._busy:
                self._stop()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.stop()

    def _after_fork(self) -> None:
        if self._process is not None:
            self._process.disown()
        self._process, self._busy = None, False
        self._lock, self._waiting = threading.RLock(), deque()


class _Process:
    """One run of dsm. Its stderr joins its replies, so that neither can fill unread."""

    def __init__(self, program: Program, args: list[str]) -> None:
        self._popen = program.start(*args, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._stdin = cast(IO[bytes], self._popen.stdin).fileno()
        self._stdout = cast(IO[bytes], self._popen.stdout).fileno()
        self._lines: deque[bytes] = deque()
        self._partial = b""
        self.stop = weakref.finalize(self, _stop, self._popen)
        # At exit the pipe closes by itself, and other exit handlers may still record.
        self.stop.atexit = False

    def has_exited(self) -> bool:
        return self._popen.poll() is not None

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._stdin, rest) :]
        except OSError:
            pass  # dsm has gone, and receive finds out why

    def receive(self) -> bytes:
        notes: list[str] = []
        while line := self._next_line():
            if line.startswith(b"{"):
                for note in notes:
                    log.warning("dsm: %s", note)
                return line
            notes.append(line.decode(errors="replace"))
        fallback = f"dsm exited with code {self._popen.wait()}; {_MAY_BE_THERE}"
        raise from_stderr(notes, fallback, UNAVAILABLE)

    def _next_line(self) -> bytes | None:
        while not self._lines:
            data = os.read(self._stdout, 1 << 14)
            if not data:
                return None
            *lines, self._partial = (self._partial + data).split(b"\n")
            self._lines.extend(filter(None, lines))
        return self._lines.popleft()

    def disown(self) -> None:
        """Lets go of the parent's process, in a forked child."""
        self._popen.returncode = 0  # there is nothing to wait for
        self.stop()


def _stop(popen: "subprocess.Popen[bytes]") -> None:
    cast(IO[bytes], popen.stdin).close()
    cast(IO[bytes], popen.stdout).close()
    try:
        popen.wait(timeout=5)
    except subprocess.TimeoutExpired:  # whatever it acknowledged is durable
        popen.kill()
        popen.wait()
