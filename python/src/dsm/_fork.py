"""A forked child inherits locks that nobody will release and pipes that are not its own."""

import os
import weakref
from typing import Protocol


class _Resettable(Protocol):
    def _after_fork(self) -> None: ...


_watched: weakref.WeakSet[_Resettable] = weakref.WeakSet()


def reset_in_children(owner: _Resettable) -> None:
    _watched.add(owner)


def _reset_all() -> None:
    for owner in list(_watched):
        owner._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
