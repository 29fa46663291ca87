"""Turns any Python value into JSON, whole.

Names and text stay readable, never in base64, so that dsm's redactor sees them.
"""

import dataclasses
import datetime
import decimal
import enum
import json
import math
import os
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, MappingView, Set
from json.encoder import encode_basestring
from typing import Any

# dsm takes 1,000 levels, some of which the request uses.
_MAX_DEPTH = 990
# Deeper than this, a value is not trusted to the recursion of the json module.
_QUICK_DEPTH = 32
# Python refuses to print an integer of over 4,300 digits.
_HUGE = 1 << 14_000

_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def encode(value: object) -> str:
    """Returns JSON text, which may hold lone surrogates. It does not raise."""
    try:
        if _is_json(value, _QUICK_DEPTH):
            return _dumps(value)
    except RuntimeError:  # another thread changed it, or the stack is nearly full
        pass
    return _encode_any(value)


class Snapshot:
    """A value as it is now, to be encoded inside another after it may have changed."""

    __slots__ = ("text",)

    def __init__(self, value: object) -> None:
        self.text = encode(value)


def members(values: Mapping[str, object]) -> str:
    """Returns the members of a request, each after a comma. None is left out."""
    text = ""
    for name, value in values.items():
        if value is not None:
            text += f',"{name}":{encode_basestring(value) if type(value) is str else encode(value)}'
    return text


def label(name: object) -> str:
    """Spells out the lone surrogates of a name, which dsm would replace."""
    return str(name).encode("utf-8", "backslashreplace").decode()


def _is_json(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(key) is not str:
                return False
            if type(item) is not str and not (depth and _is_json(item, depth - 1)):
                return False
        return True
    if kind is list or kind is tuple:
        return all(type(item) is str or (depth and _is_json(item, depth - 1)) for item in value)
    if kind is int:
        return -_HUGE < value < _HUGE  # type: ignore[no-any-return]
    if kind is float:
        return math.isfinite(value)
    return kind is str or kind is bool or value is None


def _encode_any(root: object) -> str:
    out: list[str] = []
    # The containers being written: each one, what is left of it, and its closing bracket.
    stack: list[tuple[object, Iterator[tuple[str, object]], str]] = [(out, iter([("", root)]), "")]
    inside: set[int] = set()
    deepest = 0
    while stack:
        container, rest, closing = stack[-1]
        for prefix, value in rest:
            if type(value) is Snapshot:
                out.append(prefix + value.text)
                continue
            plain = f"<cycle to a {type(value).__name__}>" if id(value) in inside else _plain(value)
            if not isinstance(plain, dict | list):
                out.append(prefix + _dumps(plain))
                continue
            opening, closing = ("{", "}") if isinstance(plain, dict) else ("[", "]")
            out.append(prefix + opening)
            stack.append((value, _children(plain), closing))
            inside.add(id(value))
            deepest = max(deepest, len(stack))
            break
        else:
            out.append(closing)
            inside.discard(id(container))
            stack.pop()
    text = "".join(out)
    return text if deepest <= _MAX_DEPTH else _dumps({"$json": text})


def _children(container: dict[Any, Any] | list[Any]) -> Iterator[tuple[str, object]]:
    if isinstance(container, list):
        for i, item in enumerate(container):
            yield "," * (i > 0), item
    else:
        for i, (key, item) in enumerate(container.items()):
            yield f"{',' * (i > 0)}{_dumps(_key(key))}:", item


def _key(key: object) -> str:
    if type(key) is bytes:
        return _text(key)
    plain = _plain(key)
    return plain if isinstance(plain, str) else encode(plain)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _plain(value: object) -> object:
    """Returns a JSON scalar, or a new dict or list whose items are not yet converted."""
    try:
        return _convert(value)
    except Exception:  # the object's own code failed
        try:
            return repr(value)
        except Exception:
            return object.__repr__(value)


def _convert(value: Any) -> object:
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if isinstance(value, enum.Enum):
        return _convert(value.value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value) if abs(value) < _HUGE else hex(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _dumps(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": _text(bytes(value))}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, value, strict=True))
    if isinstance(value, list | tuple | deque | Set | MappingView):
        return _named_pair(list(value))  # type: ignore[arg-type]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.timedelta):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, BaseException):
        return {"type": kind.__name__, "message": str(value)}
    return _convert_object(value)


def _named_pair(items: list[Any]) -> list[Any]:
    """The redactor knows a raw header, (b"cookie", b"..."), only as a pair of strings."""
    if len(items) == 2 and all(type(item) in (bytes, str) for item in items):
        return [_text(item) if type(item) is bytes else item for item in items]
    return items


def _convert_object(value: Any) -> object:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    # Not model_dump, which drops the fields that a subclass adds to a declared type.
    if hasattr(kind, "model_fields"):
        hidden = {name for name, field in kind.model_fields.items() if field.exclude}
        return {name: item for name, item in value if name not in hidden}
    # The repr of an array or a data frame leaves out its middle.
    for method in ("tolist", "to_dict"):
        if hasattr(kind, method):
            return _convert(getattr(value, method)())
    return repr(value)
