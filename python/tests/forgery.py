"""Rewrites packs and pins with correct checksums, as someone who read the format would."""

import base64
import json
import os
import struct
import zlib
from pathlib import Path

import nacl.signing
import rfc8785
import zstandard
from verifier.faults import object_id
from verifier.files import HEAD_MAGIC, SIGNATURE, TAIL_MAGIC, read_blocks


def encode(first, lines, signatures):
    plain = b"".join(entry + b"\n" + body + b"\n" for entry, body in lines)
    frame = zstandard.compress(plain)
    head = HEAD_MAGIC + struct.pack(
        "<QIIII", first, len(lines), len(plain), len(frame), len(signatures)
    )
    signed = b"".join(SIGNATURE.pack(*signature) for signature in signatures)
    block = head + struct.pack("<I", zlib.crc32(head)) + frame
    block += TAIL_MAGIC + struct.pack("<I", len(signed) + 8) + signed
    block += struct.pack("<I", len(block) + 8)
    return block + struct.pack("<I", zlib.crc32(block))


def signing_key(public):
    """Finds a key that dsm made for the test. Its seed ends the PKCS#8 structure."""
    for path in Path(os.environ["HOME"]).rglob(f"*{public}*"):
        der = base64.b64decode("".join(path.read_text().splitlines()[1:-1]))
        return nacl.signing.SigningKey(der[-32:])
    raise LookupError(public)


class Shard:
    """A shard whose lines and signatures can be edited, and saved as one block."""

    def __init__(self, root, name):
        self.root, self.name = root, name
        blocks = list(read_blocks(root / "packs" / name, torn_from=2**53))
        self.lines = [list(pair) for block in blocks for pair in block.lines]
        self.signatures = [signature for block in blocks for signature in block.signatures]

    def replace(self, seq, old, new):
        assert any(old in line for line in self.lines[seq])
        self.lines[seq] = [line.replace(old, new) for line in self.lines[seq]]
        return self

    def cut(self, size):
        del self.lines[size:]
        self.signatures = [s for s in self.signatures if s[1] < size]
        return self

    def append(self, key, kind, content):
        """Adds an entry that the key really signs."""
        body = json.dumps({"salt": "00" * 16, "content": content, "metadata": {}}).encode()
        tip, seq = self.lines[-1][0], len(self.lines)
        changes = {"body": object_id(body), "key": key, "prev_hash": object_id(tip)}
        entry = rfc8785.dumps(json.loads(tip) | changes | {"seq": seq, "type": kind})
        identity = object_id(Shard(self.root, "_journal").lines[0][0])
        message = f"dsm commit v1\n{identity}\n{self.name}\n{seq}\n{seq}\n{object_id(entry)}\n"
        self.lines.append([entry, body])
        self.signatures.append((seq, seq, signing_key(key).sign(message.encode()).signature))
        return self

    def save(self):
        folder = self.root / "packs" / self.name
        for path in folder.iterdir():
            path.unlink()
        (folder / "open.pack").write_bytes(encode(0, self.lines, self.signatures))
        return self

    def repin(self):
        """Makes the pin and the ref say that the shard was always this long."""
        tip = object_id(self.lines[-1][0])
        line = f"{len(self.lines)} {tip} 2026-03-01T10:00:00.000000Z append"
        (self.root / "pins" / self.name).write_text(f"{line} {zlib.crc32(line.encode()):08x}\n")
        (self.root / "refs" / self.name).write_text(tip + "\n")
        return self
