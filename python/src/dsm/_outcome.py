"""How an action ended."""

from typing import Literal

Outcome = Literal["ok", "tool_error", "protocol_error", "denied", "cancelled", "paused", "unknown"]

# By name, so that neither asyncio nor LangGraph need be imported.
_CANCELLING = {"CancelledError", "Cancelled", "GeneratorExit", "KeyboardInterrupt"}


def of_exception(error: BaseException) -> tuple[Outcome, object]:
    """Returns the outcome and the result of an action that raised."""
    names = {kind.__name__ for kind in type(error).__mro__}
    if "GraphBubbleUp" in names:  # LangGraph's control flow
        value = error.args[0] if error.args else None
        return ("ok" if "ParentCommand" in names else "paused"), value
    return ("cancelled" if names & _CANCELLING else "tool_error"), error
