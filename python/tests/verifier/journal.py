"""The replay of the journal: who may sign, and what is claimed of each shard."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from .faults import require, require_signature
from .files import Mark

JOURNAL = "_journal"

MEMBERS = {
    "identity": "format nonce origin signed key? algorithm? agent?",
    "shard_create": "shard first",
    "recovery": "shard size bytes file",
    "key_add": "key algorithm agent role shards?",
    "key_rotate": "old new algorithm cutoffs reason? old_signature new_signature",
    "key_revoke": "key cutoffs reason?",
    "truncate": "shard old new reason cleared?",
    "erase": "shard size tip entries reason cleared?",
    "done": "shard intent",
    "head": "shard size tip root",
    "drain": "shard size tip reason?",
    "seal": "shard size tip first first_timestamp last_timestamp root blobs? reason?",
    "archive": "shard file",
    "prune": "shard cleared?",
    "restore": "shard",
    "hold": "name shard? sessions? reason",
    "release": "name reason",
    "retention": "shard min_seconds? max_seconds?",
}
WRITERS_MAY_SIGN = {"shard_create", "recovery", "done"}


def mark(members):
    return Mark(members["size"], members.get("tip"))


def matches(pattern, shard):
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), shard)


def no_repeats(pairs):
    require(len(dict(pairs)) == len(pairs), "a record repeats a member")
    return dict(pairs)


@dataclass
class Key:
    agent: str
    role: str
    shards: list
    cutoffs: dict | None = None  # sizes by shard, once the key has ended

    @property
    def active(self):
        return self.cutoffs is None

    def covers(self, shard):
        if self.role != "writer":
            return self.role == "admin"
        return any(
            matches(pattern, shard) and pattern.startswith("_") == shard.startswith("_")
            for pattern in self.shards
        )

    def counts_for(self, shard):
        """Returns the length of the prefix of a shard that the key may have signed."""
        if not self.active:
            return self.cutoffs.get(shard, 0)
        return 2**53 if self.covers(shard) else 0


@dataclass
class Shard:
    first: str | None = None
    claims: list = field(default_factory=list)  # (mark, root or None)
    truncations: list = field(default_factory=list)  # each one's new mark
    erased: list = field(default_factory=list)  # ranges of seq
    pending: tuple | None = None  # (journal seq, type)
    head: int = 0
    stage: str = "active"
    sealed: int | None = None
    pruned: bool = False


class Journal:
    def __init__(self):
        self.identity = None
        self.signed = False
        self.keys = {}
        self.lineage = []
        self.holds = {}
        self.least_ages = {}
        self.shards = defaultdict(Shard)

    def replay(self, entry, body):
        kind = entry["type"]
        require(kind in MEMBERS, f"a record of type {kind}", "UNSUPPORTED")
        record = json.loads(body, object_pairs_hook=no_repeats)["content"]
        names = MEMBERS[kind].split()
        require(
            record.keys() <= {name.rstrip("?") for name in names}
            and record.get("cleared", {}).keys() <= {"age_seconds", "override_retention"}
            and record.get("format", 1) == 1
            and record.get("algorithm", "ed25519") == "ed25519"
            and record.get("role", "admin") in ("admin", "writer", "anchor"),
            f"a {kind} record of a later version",
            "UNSUPPORTED",
        )
        require(all(name in record or name.endswith("?") for name in names), "a member is missing")
        require((kind == "identity") == (entry["seq"] == 0), "the identity is entry 0 alone")
        if kind != "identity":
            self.authorize(entry, record)
        if kind in ("erase", "prune", "truncate"):
            self.permit(kind, record["shard"], record.get("cleared"))
        of_one_shard = "shard" in record and kind not in ("hold", "retention")
        shard = self.shards[record["shard"]] if of_one_shard else None
        getattr(self, "_" + kind)(entry, record, shard)

    def authorize(self, entry, record):
        kind = entry["type"]
        if not self.signed:
            require(not kind.startswith("key_"), "a key record in an unsigned repository")
            return
        key = self.keys.get(entry.get("key"))
        require(key and key.active, "a record by a key that is not active", "UNTRUSTED")
        if kind in WRITERS_MAY_SIGN:
            allowed = key.covers(record["shard"]) or (kind, record["shard"]) == (
                "recovery",
                JOURNAL,
            )
        else:
            allowed = key.role == "admin" or (key.role, kind) == ("anchor", "head")
        require(allowed, f"a {kind} record by a key without that right", "UNTRUSTED")

    def permit(self, kind, name, cleared):
        override = cleared and cleared.get("override_retention")
        require(kind == "erase" or not override, "an override that is no erasure's", "UNTRUSTED")
        if name.startswith("_"):
            return
        held = any(matches(hold.get("shard", ""), name) for hold in self.holds.values())
        require(not held, "a removal from a held shard", "UNTRUSTED")
        least = max((age for p, age in self.least_ages.items() if matches(p, name)), default=0)
        if least or any(hold.get("sessions") for hold in self.holds.values()):
            require(cleared is not None, "a removal with no clearance", "UNTRUSTED")
            old_enough = cleared.get("age_seconds", least) >= least
            require(old_enough or override, "a removal before the least age", "UNTRUSTED")

    def _hold(self, _, record, __):
        require(record["name"] and record["reason"], "a hold with no name or reason")
        require(bool(record.get("shard")) != bool(record.get("sessions")), "a hold on what?")
        require(record["name"] not in self.holds, "a hold's name is in use", "UNTRUSTED")
        self.holds[record["name"]] = record

    def _release(self, _, record, __):
        require(record["reason"], "a release with no reason")
        require(self.holds.pop(record["name"], None), "a release of no hold", "UNTRUSTED")

    def _retention(self, _, record, __):
        least, greatest = record.get("min_seconds", 0), record.get("max_seconds", 0)
        require(not 0 < greatest < least, "a greatest age below the least")
        require(max(least, greatest) <= 7_905_600_000, "an age past the limit")
        self.least_ages[record["shard"]] = least

    def _identity(self, entry, record, _):
        self.identity, self.signed = entry["id"], record["signed"]
        require(entry.get("key") == record.get("key"), "the identity is signed by another key")
        require(self.signed == ("key" in record), "the identity's key does not fit")
        if self.signed:
            self.keys[record["key"]] = Key(record.get("agent", ""), "admin", [])
            self.lineage.append(record["key"])

    def _shard_create(self, _, record, shard):
        require(shard.first is None, "a shard is created twice")
        shard.first = record["first"]
        shard.claims.append((Mark(1, shard.first), None))

    def _recovery(self, *_):
        pass

    def _key_add(self, _, record, __):
        added = Key(record["agent"], record["role"], record.get("shards", []))
        known = self.keys.setdefault(record["key"], added)
        if known is not added:
            same = known.agent == added.agent and known.role == added.role == "writer"
            require(known.active and same, "a known key is added")
            known.shards = known.shards + added.shards

    def _key_rotate(self, entry, record, _):
        old, new = record["old"], record["new"]
        require(old in self.keys and self.keys[old].active, "an inactive key is rotated")
        require(new not in self.keys, "a rotation to a known key")
        cutoffs = [
            f"{name} {m['size']} {m['tip']}" for name, m in sorted(record["cutoffs"].items())
        ]
        message = ["dsm rotation v1", self.identity, entry["prev_hash"], old, new, *cutoffs]
        require_signature(old, bytes.fromhex(record["old_signature"]), *message)
        require_signature(new, bytes.fromhex(record["new_signature"]), *message)
        self.keys[new] = replace(self.keys[old])
        self.end(self.keys[old], record["cutoffs"])
        if old in self.lineage:
            self.lineage.append(new)

    def _key_revoke(self, _, record, __):
        require(record["key"] in self.keys, "an unknown key is revoked")
        self.end(self.keys[record["key"]], record["cutoffs"])
        require(any(k.active and k.role == "admin" for k in self.keys.values()), "no admin is left")

    def end(self, key, cutoffs):
        for name, cutoff in cutoffs.items():
            require(name != JOURNAL and 0 < cutoff["size"] <= key.counts_for(name), "a bad cut-off")
            self.shards[name].claims.append((mark(cutoff), None))
        key.cutoffs = {name: cutoff["size"] for name, cutoff in cutoffs.items()}

    def begin(self, entry, shard):
        require(shard.pending is None, "a second pending intent")
        shard.pending = (entry["seq"], entry["type"])

    def _done(self, _, record, shard):
        require(shard.pending and shard.pending[0] == record["intent"], "done with no intent")
        shard.pending = None

    def _truncate(self, entry, record, shard):
        name, new = record["shard"], mark(record["new"])
        require(record["reason"], "a truncation with no reason")
        if name != JOURNAL:
            self.begin(entry, shard)
        shard.truncations = [m for m in shard.truncations if m.size <= new.size] + [new]
        shard.claims = [c for c in shard.claims if c[0].size <= new.size] + [(new, None)]
        shard.erased = [range(r.start, min(r.stop, new.size)) for r in shard.erased]
        shard.head = min(shard.head, new.size)
        if shard.sealed is not None:
            shard.sealed = min(shard.sealed, new.size)
        if new.size == 0:
            shard.first = None
        for key in self.keys.values():
            if not key.active and name in key.cutoffs:
                key.cutoffs[name] = min(key.cutoffs[name], new.size)

    def _erase(self, entry, record, shard):
        ranges = [range(r["first"], r["last"] + 1) for r in record["entries"]]
        require(record["reason"] and not record["shard"].startswith("_"), "a forbidden erasure")
        require(all(r and r.stop <= record["size"] for r in ranges), "an erasure out of range")
        self.begin(entry, shard)
        shard.erased += ranges
        shard.claims.append((mark(record), None))

    def _head(self, _, record, shard):
        require(record["shard"] != JOURNAL and record["size"] >= max(shard.head, 1), "a bad head")
        shard.head = record["size"]
        shard.claims.append((mark(record), record["root"]))

    def advance(self, record, shard, stage, *allowed):
        require(not record["shard"].startswith("_"), f"a reserved shard is {stage}")
        require(shard.stage in allowed, f"a shard that is {shard.stage} cannot be {stage}")
        shard.stage = stage

    def _drain(self, _, record, shard):
        self.advance(record, shard, "draining", "active")
        shard.claims.append((mark(record), None))

    def _seal(self, _, record, shard):
        self.advance(record, shard, "sealed", "active", "draining")
        require(record["first"] == shard.first, "a seal of another chain")
        require(all(m.size <= record["size"] for m, _ in shard.claims), "a seal short of a claim")
        shard.sealed = record["size"]
        shard.claims.append((mark(record), record["root"]))

    def _archive(self, _, record, shard):
        self.advance(record, shard, "archived", "sealed", "archived")

    def _prune(self, entry, record, shard):
        self.advance(record, shard, "archived", "archived")
        self.begin(entry, shard)
        shard.pruned = True

    def _restore(self, _, __, shard):
        shard.pruned = False
