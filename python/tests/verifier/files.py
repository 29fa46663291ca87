"""Packs, entries, pins and refs."""

import json
import re
import struct
import zlib
from typing import NamedTuple

import rfc8785
import zstandard

from .faults import Fault, object_id, require

HEAD = struct.Struct("<8sQIIIII")
HEAD_MAGIC = bytes.fromhex("5d2a4d181c000000")
TAIL_MAGIC = bytes.fromhex("5e2a4d18")
SIGNATURE = struct.Struct("<QQ64s")

ID = r"v1:[0-9a-f]{64}"
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"
PIN_LINE = re.compile(
    rf'((0|[1-9]\d*) ({ID}|-) {TIME} ([a-z]+)(?: ".+")?) ([0-9a-f]{{8}})'.encode()
)
LABELS = ("session_id", "shard", "source", "type")
MEMBERS = {"body", "prev_hash", "seq", "timestamp", "v", *LABELS}


class Mark(NamedTuple):
    size: int
    tip: str | None


class Block(NamedTuple):
    first: int
    lines: list  # (entry, body) pairs of bytes
    signatures: list  # (first, last, signature)
    size: int


def read_block(data, offset):
    require(offset + HEAD.size <= len(data), "a cut head")
    magic, first, count, plain, frame, signed, crc = HEAD.unpack_from(data, offset)
    require(magic == HEAD_MAGIC and crc == zlib.crc32(data[offset : offset + 32]), "a bad head")
    require(
        first < 2**53
        and plain <= 65 << 20
        and 1 <= count <= plain // 128
        and frame <= plain + plain // 128 + 64
        and signed <= count,
        "a head past the limits",
    )

    size = HEAD.size + frame + 8 + SIGNATURE.size * signed + 8
    block = data[offset : offset + size]
    require(len(block) == size, "a cut block")
    tail = block[HEAD.size + frame :]
    require(tail[:8] == TAIL_MAGIC + struct.pack("<I", len(tail) - 8), "a bad tail")
    require(tail[-8:] == struct.pack("<II", size, zlib.crc32(block[:-4])), "a bad checksum")

    signatures = list(SIGNATURE.iter_unpack(tail[8:-8]))
    before = first - 1
    for start, last, _ in signatures:
        require(before < last < first + count and start <= last, "a signature out of place")
        before = last

    try:
        text = zstandard.ZstdDecompressor().decompress(
            block[HEAD.size : HEAD.size + frame], max_output_size=plain, allow_extra_data=False
        )
    except zstandard.ZstdError as error:
        raise Fault("TAMPERED", f"a bad frame: {error}") from None
    *lines, rest = text.split(b"\n")
    require(len(text) == plain and len(lines) == 2 * count and not rest, "the wrong lines")
    return Block(first, list(zip(lines[::2], lines[1::2], strict=True)), signatures, size)


def closed_packs(folder):
    """Returns (first, last, path) of each closed pack that is read, in order."""
    named = [(re.fullmatch(r"(\d{16})-(\d{16})\.pack", p.name), p) for p in folder.glob("*")]
    packs = sorted((int(match[1]), int(match[2]), path) for match, path in named if match)
    return [a for a in packs if not any(b != a and b[0] <= a[0] and a[1] <= b[1] for b in packs)]


def read_blocks(folder, torn_from):
    """Yields a shard's blocks. From the seq torn_from on, damage in the open pack is a tear."""
    seq = 0
    for first, last, path in [*closed_packs(folder), (None, None, folder / "open.pack")]:
        is_open = first is None
        require(is_open or first == seq, f"{path.name} is out of place", "CHAIN_BROKEN")
        data = path.read_bytes() if path.exists() else b""
        offset = 0
        while offset < len(data):
            try:
                block = read_block(data, offset)
            except Fault:
                if is_open and seq >= torn_from:
                    return
                raise
            require(block.first == seq, f"a block starts at {block.first}", "CHAIN_BROKEN")
            yield block
            offset += block.size
            seq += len(block.lines)
        require(is_open or seq == last + 1, f"{path.name} does not hold what it is named for")


def read_entry(line):
    """Returns an entry's members, with its ID as "id"."""
    try:
        entry = json.loads(line)
        sound = (
            rfc8785.dumps(entry) == line
            and MEMBERS <= entry.keys() <= MEMBERS | {"key", "links"}
            and type(entry["seq"]) is type(entry["v"]) is int
            and entry["v"] == 1
            and re.fullmatch(TIME, entry["timestamp"])
            and re.fullmatch("[0-9a-f]{64}", entry.get("key", "0" * 64))
            and entry.get("links") != []
            and all(re.fullmatch(ID, link) for link in [entry["body"], *entry.get("links", [])])
            and all(len(entry[label].encode()) <= 256 for label in LABELS)
        )
    except (ValueError, TypeError, AttributeError):
        sound = False
    require(sound, "an entry that is not canonical")
    return entry | {"id": object_id(line)}


def read_pin_line(line):
    match = PIN_LINE.fullmatch(line)
    if not match or int(match[5], 16) != zlib.crc32(match[1]):
        return None
    size, tip = int(match[2]), match[3].decode()
    if (size == 0) != (tip == "-"):
        return None
    return Mark(size, tip if size else None), match[4].decode()


def read_pin(path):
    """Returns the (mark, action) of each line."""
    if not path.exists():
        return []
    *lines, rest = path.read_bytes().split(b"\n")
    if read_pin_line(rest[:-1]):
        require(rest.endswith(b"\0"), "the pin's last newline was changed")
        lines.append(rest[:-1])
    log = [read_pin_line(line) for line in lines if b"\0\0" not in line]
    require(log and all(log), "a damaged pin")
    return log


def read_ref(path):
    match = path.exists() and re.fullmatch(rb"\s*(?:v1:)?([0-9a-fA-F]{64})\s*", path.read_bytes())
    return "v1:" + match[1].decode().lower() if match and int(match[1], 16) else None
