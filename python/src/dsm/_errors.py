"""The exceptions of the package."""

# The code of a failure to run dsm or to hear from it, as opposed to one that it reports.
UNAVAILABLE = "unavailable"


class Error(Exception):
    """dsm could not do what was asked.

    `code` is one of the batch protocol's (invalid, not_found, refused, denied,
    damaged, unsupported, io), "unavailable" if the program did not answer, or
    "failed" if a read did. `hint` is the next step, or empty.
    """

    #: The name under which a captured event waits in the spool, if it does.
    spooled: str | None = None

    def __init__(self, message: str, code: str = UNAVAILABLE, hint: str = "") -> None:
        super().__init__(message, code, hint)
        self.message = message
        self.code = code
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


class NotInstalled(Error):
    """The dsm program was not found."""


class Stopped(Error):
    """A recorder did not let an action run."""


class Denied(Stopped):
    """The policy denies an action, holds it for approval, or could not be asked."""


class NotRecorded(Stopped):
    """A strict recorder stopped an action, because its intent could not be written."""


def from_stderr(lines: list[str], fallback: str, code: str) -> Error:
    """Returns the error that dsm printed before it exited."""
    hints = [line.removeprefix("hint: ") for line in lines if line.startswith("hint: ")]
    causes = [line.removeprefix("dsm: ") for line in lines if not line.startswith("hint: ")]
    return Error("\n".join(causes) or fallback, code, "; ".join(hints))
