"""No value is dropped, shortened or confused with another for being odd or large."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import random
import types

import numpy
import pydantic
import pytest
import verifier

from dsm._values import _encode_any, encode

Login = collections.namedtuple("Login", "user password")


@dataclasses.dataclass
class Node:
    password: object


class Colour(enum.Enum):
    RED = "red"


class Base(pydantic.BaseModel):
    hidden: int = pydantic.Field(0, exclude=True)


class Derived(Base):
    password: str


class Holder(pydantic.BaseModel):
    item: Base


class Hostile:
    def __repr__(self):
        raise RuntimeError


def cycle():
    node = Node([])
    node.password.append(node)
    return node


def nested(depth, value):
    for _ in range(depth):
        value = [value]
    return value


SHARED = [1]
CASES = [
    (float("nan"), "NaN"),
    ([float("-inf"), 0.1], ["-Infinity", 0.1]),
    (b"caf\xc3\xa9\xff", {"$bytes": "café\udcff"}),
    ({(1, 2): 0, None: 1, 3: 2, b"k": 3}, {"[1,2]": 0, "null": 1, "3": 2, "k": 3}),
    ({7}, [7]),
    (Login("a", "b"), {"user": "a", "password": "b"}),
    (Colour.RED, "red"),
    (datetime.date(2026, 3, 1), "2026-03-01"),
    (decimal.Decimal("0.10"), "0.10"),
    (pathlib.PurePosixPath("/a"), "/a"),
    (KeyError("k"), {"type": "KeyError", "message": "'k'"}),
    (Holder(item=Derived(password="p")), {"item": {"password": "p"}}),
    (pydantic.SecretStr("p"), "SecretStr('**********')"),
    (numpy.arange(2000), list(range(2000))),
    (cycle(), {"password": ["<cycle to a Node>"]}),
    ([SHARED, SHARED, {1}], [[1], [1], [1]]),
    ([16**5000], ["0x1" + "0" * 5000]),
    (nested(100, 1), nested(100, 1)),
    (nested(5000, 1), {"$json": "[" * 5000 + "1" + "]" * 5000}),
]


@pytest.mark.parametrize(("value", "want"), CASES, ids=range(len(CASES)))
def test_encoding(value, want):
    assert json.loads(encode(value)) == want


def test_a_value_is_neither_used_up_nor_trusted():
    numbers = iter([1, 2])
    assert "Hostile object" in encode([numbers, Hostile()])
    assert list(numbers) == [1, 2]


def test_both_encoders_agree_on_json():
    rng = random.Random(1)

    def value(depth):
        items = [value(depth - 1) for _ in range(rng.randrange(4))] if depth else []
        text = "".join(rng.choices('a"\\\n\0é\u2028\udc00\U0001f600', k=3))
        named = {text + str(i): item for i, item in enumerate(items)}
        return rng.choice([items, named, items, named, text, None, True, rng.random(), 2**70])

    for _ in range(300):
        sample = value(4)
        assert json.loads(_encode_any(sample)) == json.loads(encode(sample)) == sample


def test_values_that_others_confuse_come_back_exactly(repo, recorder):
    values = [
        {"order": 1234567890123456789},
        {"order": 1234567890123456790},
        {"s": "\udc00\ud800"},
        {"s": "\ufffd"},
        {"s": b"\xff".decode(errors="surrogateescape")},
        {"s": "\\\udcff\n\u2028\0"},
        {"cmd": "a<b && c>d"},
    ]
    for value in values:
        recorder.begin("echo", value).end(value)
    assert repo.actions() == [("echo", value, "ok", value) for value in values]
    assert verifier.verify(repo.path).status == "OK"


def test_secrets_are_found_in_every_kind_of_value(repo, recorder):
    values = [
        {"req": {"headers": [{"Authorization": "Bearer CANARY-1"}]}},
        Login("me", "CANARY-2"),
        Node("CANARY-3"),
        Holder(item=Derived(password="CANARY-4")),
        b"\xff\r\nAuthorization: Bearer CANARY-5\r\n",
        {b"password": b"CANARY-6"},
        RuntimeError("cannot reach https://me:CANARY-7@db.example.com"),
        nested(980, {"password": "CANARY-8"}),
        nested(2000, {"password": "CANARY-9"}),
        [(b"authorization", b"Bearer CANARY-10")],
        [("x-api-key", "CANARY-11")],
        types.SimpleNamespace(user="me", password="CANARY-12"),
        ValueError("bad input: {'password': 'CANARY-13'}"),
        ValueError(repr(json.dumps({"password": "CANARY-14"}))),
        {"password": {"CANARY-15"}},
        [(b"cookie", b"CANARY-16")],
    ]
    for value in values:
        recorder.event("odd", value)
    stored = repo.plain_bytes()
    assert [part[:3] for part in stored.split(b"CANARY")[1:]] == []
    assert stored.count(b'"redacted":') == len(values)


def test_large_results_are_kept_whole(repo, recorder):
    for size in (70 << 10, 12 << 20, 66 << 20):
        recorder.begin("read").end(" " * size)
    *inline, attached = repo.log("--type", "result")
    assert [len(entry["content"]["result"]) for entry in inline] == [70 << 10, 12 << 20]
    assert repo.call("cat-file", attached["blobs"][0]["id"]).stdout == f'"{" " * (66 << 20)}"'
