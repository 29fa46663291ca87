"""Compares the arguments of a call with those that were asked for, or stored."""

import json
from collections.abc import Mapping

from ._values import encode

_REDACTED = "[REDACTED]"


def plain(args: object) -> object:
    """Returns a copy, as the trail would hold it."""
    text = encode(args)
    try:
        return json.loads(text)
    except RecursionError:
        return {"$json": text}


def passed_on(given: object, named: Mapping[str, object]) -> bool:
    """Reports whether a function's arguments are those that its tool was given, and defaults."""
    tools, functions = plain(given), {name: plain(value) for name, value in named.items()}
    if not isinstance(tools, dict):
        return tools in functions.values()
    return all(name in functions and functions[name] == value for name, value in tools.items())


def alike(known: object, given: object) -> bool:
    """Reports whether two plain values are the same, but for what was redacted in the first."""
    pairs = [(known, given)]
    while pairs:
        a, b = pairs.pop()
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            pairs += [(a[key], b[key]) for key in a]
        elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            pairs += zip(a, b, strict=True)
        elif isinstance(a, str) and _REDACTED in a:
            parts = a.split(_REDACTED)
            if not (str(b).startswith(parts[0]) and str(b).endswith(parts[-1])):
                return False
        elif isinstance(a, dict | list) or a != b:
            return False
    return True
