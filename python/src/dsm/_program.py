"""Finds and runs the dsm program."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import IO, cast

from ._errors import UNAVAILABLE, Error, NotInstalled, from_stderr

StrPath = str | os.PathLike[str]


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
        if data_dir := data_dir or os.environ.get("DSM_DATA_DIR"):
            self._command.append(f"--data-dir={os.path.abspath(data_dir)}")
        else:
            self._cwd = os.getcwd()

    def identity(self) -> tuple[str | None, ...]:
        """Returns what decides which repository it finds."""
        return *self._command, self._cwd

    def start(self, *args: str, stdin: int, stderr: int) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                [*self._command, *args],
                cwd=self._cwd,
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
        with self.start(*args, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            stdout, stderr = process.communicate()
        if process.returncode == 0 or (process.returncode == 1 and stdout):
            return stdout
        raise _failure(process, stderr)

    def lines(self, *args: str) -> Iterator[bytes]:
        """Yields each line as a command prints it."""
        with self.start(*args, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT) as process:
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
