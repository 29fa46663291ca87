"""Keeps a fault in an adapter from the agent that it records."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

log = logging.getLogger("dsm")

F = TypeVar("F", bound=Callable[..., None])


def harmless(callback: F) -> F:
    """Decorates a callback whose exceptions a framework would pass on."""

    @functools.wraps(callback)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            callback(*args, **kwargs)
        except Exception:
            log.warning("dsm: an event was not recorded", exc_info=True)

    return cast(F, guarded)
