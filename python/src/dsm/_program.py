"""Finds and runs the dsm program."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import IO, cast

from ._errors import UNAVAILABLE, Error, NotInstalled, from_stderr

StrPath = str | os.PathLike[str]

_SERVER, _TOKEN = "DSM_SERVER", "DSM_TOKEN"
_FILES = ("DSM_TOKEN_FILE", "DSM_CA_FILE")


class Program:
    def __init__(self, binary: StrPath, data_dir: StrPath | None) -> None:
        found = shutil.which(os.fspath(binary))
        if found is None:
            raise NotInstalled(
                f"the dsm program was not found as {os.fspath(binary)!r}",
                hint="in a clone of dsm, run `go install ./cmd/dsm` and put "
                "`$(go env GOPATH)/bin` on PATH, or pass dsm.Client(binary=...)",
            )
        self._command = [os.path.abspath(found)]
        # Fixed now, since an agent may change its directory or its environment.
        self._cwd = None
        self._collector = {name: os.environ.get(name, "") for name in (_SERVER, _TOKEN)}
        for name in _FILES:
            self._collector[name] = (path := os.environ.get(name, "")) and os.path.abspath(path)
        # As on the command line, only a repository that is named outright comes before a collector.
        if data_dir:
            self._collector[_SERVER] = ""
        if not self.is_remote and (data_dir := data_dir or os.environ.get("DSM_DATA_DIR")):
            self._command.append(f"--data-dir={os.path.abspath(data_dir)}")
        else:
            self._cwd = os.getcwd()

    def __getstate__(self) -> dict[str, object]:
        """A pickle may be stored, so a copy takes the token from its own environment."""
        kept = {name: value for name, value in self._collector.items() if name != _TOKEN}
        return vars(self) | {"_collector": kept}

    @property
    def is_remote(self) -> bool:
        return bool(self._collector[_SERVER])

    def identity(self) -> tuple[str | None, ...]:
        """Returns what decides which repository it finds."""
        return *self._command, self._cwd, self._collector[_SERVER]

    def _start_reading(self, *args: str, stderr: int) -> "subprocess.Popen[bytes]":
        if self.is_remote:  # a repository on this machine would be another trail
            raise Error(
                f"{_SERVER} is set, and a collector's token can only write",
                "refused",
                "to read its repository or a clone of that, use dsm.Client(data_dir)",
            )
        return self.start(*args, stdin=subprocess.DEVNULL, stderr=stderr)

    def start(self, *args: str, stdin: int, stderr: int) -> "subprocess.Popen[bytes]":
        env = os.environ | self._collector
        try:
            return subprocess.Popen(
                [*self._command, *args],
                cwd=self._cwd,
                env={k: v for k, v in env.items() if v or k not in self._collector},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                bufsize=0,
                # Ctrl-C is for the agent, whose last results dsm must still take.
                start_new_session=True,
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise Error(f"cannot run {self._command[0]}: {error}", UNAVAILABLE) from error

    def output(self, *args: str) -> bytes:
        """Returns what a command prints. Exit code 1 with a report is an answer too."""
        with self._start_reading(*args, stderr=subprocess.PIPE) as process:
            stdout, stderr = process.communicate()
        if process.returncode == 0 or (process.returncode == 1 and stdout):
            return stdout
        raise _failure(process, stderr)

    def lines(self, *args: str) -> Iterator[bytes]:
        """Yields each line as a command prints it."""
        with self._start_reading(*args, stderr=subprocess.STDOUT) as process:
            stderr = b""
            with open(cast(IO[bytes], process.stdout).fileno(), "rb", closefd=False) as stdout:
                for line in stdout:
                    if line.startswith(b"{") and line.endswith(b"\n"):
                        yield line
                    else:
                        stderr += line
        if process.returncode != 0:
            raise _failure(process, stderr)


def _failure(process: "subprocess.Popen[bytes]", stderr: bytes) -> Error:
    lines = stderr.decode(errors="replace").splitlines()
    return from_stderr(lines, f"dsm exited with code {process.returncode}", "failed")
