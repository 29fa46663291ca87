"""Keeps a fault in an adapter from the agent that it records."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._errors import Stopped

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


def stopping(callback: F) -> F:
    """Decorates a handler's callback that comes before an action, and so may stop it.

    A fault in the callback does so only if the handler's recorder is strict.
    """

    @functools.wraps(callback)
    def guarded(handler: Any, *args: Any, **kwargs: Any) -> None:
        try:
            callback(handler, *args, **kwargs)
        except Exception as error:
            if isinstance(error, Stopped) or handler.recorder.strict:
                raise
            log.warning("dsm: an event was not recorded", exc_info=True)

    return cast(F, guarded)
