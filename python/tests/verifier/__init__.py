"""A second verifier of format 1, written from docs/format.md alone.

It shares no code with dsm, so where the two agree, the page is enough. It stops
at a shard's first fault, and expects a repository that nobody is writing to.
"""

from .faults import Fault
from .repository import Verdict, verify

__all__ = ["Fault", "Verdict", "verify"]
