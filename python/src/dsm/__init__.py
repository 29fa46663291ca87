"""Record what Python agents do in a dsm repository.

`tool` and `Recorder` record calls without ever breaking the agent, as do the
adapters in `dsm.langchain` and `dsm.crewai`, and `session` gives each request its
own session. `Client` writes sessions and memory explicitly, and raises when it
cannot. All of them drive the dsm program, which alone knows the stored format.
"""

from ._client import Client, Session
from ._errors import Denied, Error, NotInstalled, NotRecorded, Stopped
from ._outcome import Outcome
from ._recorder import Call, Recorder, tool
from ._scope import session
from ._verdict import Verdict

__all__ = [
    "Call",
    "Client",
    "Denied",
    "Error",
    "NotInstalled",
    "NotRecorded",
    "Outcome",
    "Recorder",
    "Session",
    "Stopped",
    "Verdict",
    "session",
    "tool",
]
