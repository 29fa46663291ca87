"""The steps under "Verification"."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from .faults import GRAVEST_FIRST, Fault, object_id, require, require_signature
from .files import Mark, read_blocks, read_entry, read_pin, read_ref
from .journal import JOURNAL, Journal


@dataclass
class Verdict:
    ids: dict = field(default_factory=dict)  # the verified entries of each sound shard
    faults: dict = field(default_factory=dict)  # the first fault of each other one

    @property
    def status(self):
        statuses = [fault.status for fault in self.faults.values()]
        return min(statuses, key=GRAVEST_FIRST.index, default="OK")


@dataclass
class Chain:
    name: str
    entries: list = field(default_factory=list)
    bodies: list = field(default_factory=list)
    signatures: list = field(default_factory=list)

    def holds(self, mark):
        if mark.size > len(self.entries):
            return False
        return mark.tip == (self.entries[mark.size - 1]["id"] if mark.size else None)


def verify(root, keys=()):
    verdict, journal = Verdict(), Journal()
    try:
        marker = (root / "format").read_bytes()
        require(marker == b"dsm repository, format 1\n", "another format", "UNSUPPORTED")
        verdict.ids[JOURNAL] = verify_journal(root, journal)
        require(not keys or set(keys) & set(journal.lineage), "no key given is its", "UNTRUSTED")
    except Fault as fault:
        return Verdict(faults={JOURNAL: fault})

    on_disk = {path.parent.name for path in root.glob("packs/*/*.pack")}
    on_disk |= {path.name for path in [*root.glob("pins/*"), *root.glob("refs/*")]}
    for name in sorted((on_disk | journal.shards.keys()) - {JOURNAL}):
        try:
            verdict.ids[name] = verify_shard(root, name, journal)
        except Fault as fault:
            verdict.faults[name] = fault
    if not verdict.faults and len(verdict.ids) == 1:
        verdict.faults[JOURNAL] = Fault("UNPINNED", "nothing to verify")
    return verdict


def verify_journal(root, journal):
    pin = read_pin(root / "pins" / JOURNAL)
    chain = read_chain(root, JOURNAL, torn_from=pin[-1][0].size if pin else 0)
    require(chain.entries, "no identity")
    check_bodies(chain, erased=[])
    signed = signed_entries(chain, chain.entries[0]["id"])
    for entry, body in zip(chain.entries, chain.bodies, strict=True):
        journal.replay(entry, body)
    check_signers(chain, journal, signed)
    check_claims(chain, journal.shards[JOURNAL])
    check_pin_and_ref(root, chain, pin, journal.shards[JOURNAL])
    return [entry["id"] for entry in chain.entries]


def verify_shard(root, name, journal):
    shard = journal.shards[name]
    pending = shard.pending and shard.pending[1]
    if shard.pruned and (pending == "prune" or not has_first_entry(root, name)):
        return []

    pin = read_pin(root / "pins" / name)
    claimed = max([mark.size for mark, _ in [*shard.claims, *pin[-1:]]], default=0)
    end = shard.truncations[-1].size if pending == "truncate" else None
    chain = read_chain(root, name, torn_from=claimed, end=end)
    check_bodies(chain, shard.erased)
    check_signers(chain, journal, signed_entries(chain, journal.identity))
    for entry in chain.entries if journal.signed else []:
        key = journal.keys.get(entry["key"])
        require(key and entry["seq"] < key.counts_for(name), "a key with no right", "UNTRUSTED")
    check_claims(chain, shard)
    require(shard.sealed is None or len(chain.entries) <= shard.sealed, "entries after the seal")
    if end is None:
        check_pin_and_ref(root, chain, pin, shard)
        require(pin[-1][0].size == 0 or shard.first, "a shard that was never created")
    return [entry["id"] for entry in chain.entries]


def has_first_entry(root, name):
    with suppress(Fault):
        return any(read_blocks(root / "packs" / name, torn_from=0))
    return False


def read_chain(root, name, torn_from, end=None):
    chain, tip = Chain(name), None
    blocks = read_blocks(root / "packs" / name, torn_from)
    while len(chain.entries) != end and (block := next(blocks, None)):
        for line, body in block.lines[: None if end is None else end - block.first]:
            entry = read_entry(line)
            place = (entry["shard"], entry["seq"], entry["prev_hash"])
            require(place == (name, len(chain.entries), tip), "a broken link", "CHAIN_BROKEN")
            chain.entries.append(entry)
            chain.bodies.append(body)
            tip = entry["id"]
        chain.signatures += [s for s in block.signatures if s[1] < len(chain.entries)]
    return chain


def check_bodies(chain, erased):
    for entry, body in zip(chain.entries, chain.bodies, strict=True):
        if body == b"null":
            require(any(entry["seq"] in seqs for seqs in erased), "a body is gone, off the record")
        else:
            require(object_id(body) == entry["body"], "an altered body")


def signed_entries(chain, identity):
    """Checks every signature, and returns the seqs that they cover."""
    covered = set()
    for first, last, signature in chain.signatures:
        key, tip = chain.entries[last].get("key"), chain.entries[last]["id"]
        run = chain.entries[first : last + 1]
        require(key and all(entry.get("key") == key for entry in run), "a range of several keys")
        require_signature(key, signature, "dsm commit v1", identity, chain.name, first, last, tip)
        covered.update(range(first, last + 1))
    return covered


def check_signers(chain, journal, covered):
    keys = [entry.get("key") for entry in chain.entries]
    require(all(bool(key) == journal.signed for key in keys), "an entry's key does not fit")
    for new in journal.shards[chain.name].truncations:
        seq = new.size - 1
        while 0 <= seq < len(keys) and keys[seq] == keys[new.size - 1]:
            covered.add(seq)
            seq -= 1
    require(not journal.signed or len(covered) == len(keys), "an entry that nobody signed")


def check_claims(chain, shard):
    for mark, root in shard.claims:
        require(chain.holds(mark), f"the journal's claim at {mark.size} is not met")
        if root:
            leaves = [bytes.fromhex(entry["id"][3:]) for entry in chain.entries[: mark.size]]
            require(root == "v1:" + merkle_root(leaves).hex(), "a wrong root")


def merkle_root(leaves):
    if len(leaves) == 1:
        return hashlib.sha256(b"\0" + leaves[0]).digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return hashlib.sha256(b"\1" + merkle_root(leaves[:half]) + merkle_root(leaves[half:])).digest()


def check_pin_and_ref(root, chain, pin, shard):
    require(pin, "no pin", "UNPINNED")
    require(chain.holds(pin[-1][0]), "the pin is not met")
    lowered = [
        mark
        for (before, _), (mark, action) in pairwise([(Mark(0, None), ""), *pin])
        if mark.size < before.size or action == "truncate"
    ]
    require(not lowered or lowered[-1] in shard.truncations, "a pin lowered off the record")
    ref = read_ref(root / "refs" / chain.name)
    require(ref is None or any(entry["id"] == ref for entry in chain.entries), "a stray ref")
