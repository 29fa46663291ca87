"""The events that never reached dsm. It counts the ones that did."""

import threading
from datetime import datetime, timezone
from typing import Any

from ._fork import reset_in_children

_MAX_REASONS = 8
_MAX_SESSIONS = 1024


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys(first + second))


class Losses:
    def __init__(self) -> None:
        self._after_fork()
        reset_in_children(self)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy starts from none, so that each loss is reported once."""
        return Losses, ()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        #: The content of the "gap" entry that is due, if one is.
        self.gap: dict[str, Any] | None = None

    def note(self, session: str, reason: str) -> None:
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.add({"lost": 1, "first": now, "last": now, "reasons": [reason], "sessions": [session]})

    def add(self, gap: dict[str, Any]) -> None:
        with self._lock:
            known = self.gap or gap | {"lost": 0}
            self.gap = {
                "lost": known["lost"] + gap["lost"],
                "first": min(known["first"], gap["first"]),
                "last": max(known["last"], gap["last"]),
                "reasons": _union(known["reasons"], gap["reasons"])[:_MAX_REASONS],
                "sessions": _union(known["sessions"], gap["sessions"])[:_MAX_SESSIONS],
            }

    def take(self) -> dict[str, Any] | None:
        with self._lock:
            gap, self.gap = self.gap, None
        return gap
