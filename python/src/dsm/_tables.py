"""Tables that threads share with no lock, which a fork could inherit held."""

from typing import Any, TypeVar

T = TypeVar("T")


def trim(table: dict[Any, T], size: int) -> list[T]:
    """Removes and returns the oldest values of a table that has outgrown a size."""
    if len(table) <= size:
        return []
    oldest = list(table)[: -(size - size // 8)]  # several, so that the copy is rare
    return [value for key in oldest if (value := table.pop(key, None)) is not None]
