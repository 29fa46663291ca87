"""dsm and the verifier that was written from docs/format.md must agree."""

import json
import random
import shutil
from collections import defaultdict

import pytest
import verifier
from forgery import Shard
from support import ROOT, Repository


def agree(repo, *keys):
    """Returns the status that both verifiers give."""
    ours = verifier.verify(repo.path, keys)
    theirs = repo.verdict(*(f"--key={key}" for key in keys))
    assert ours.status == theirs["status"], (ours.faults, theirs)
    if ours.status == "OK":
        counts = {s["shard_id"]: s["verified"] for s in [theirs["journal"], *theirs["shards"]]}
        assert {name: len(ids) for name, ids in ours.ids.items()} == counts
    return ours.status


def test_the_kept_repository():
    kept = ROOT / "testdata/format1"
    want = defaultdict(list)
    for record in map(json.loads, (kept / "records.jsonl").read_bytes().splitlines()):
        want[record["shard"]].append(record["id"])

    verdict = verifier.verify(kept / "repo", [(kept / "key").read_text().strip()])
    assert (verdict.status, verdict.ids) == ("OK", want)
    assert agree(Repository(kept / "repo"), "3b6a27bc" * 8) == "UNTRUSTED"


def test_every_state_of_an_honest_repository(repo, tmp_path):
    first_key = repo.run("key", "show")
    assert agree(repo) == "UNPINNED"
    for step in [
        ["append", "a", '{"cmd":"a<b && c>d"}', "--source", 'café \u2028"<&>" \U0001f600'],
        ["append", "a", '{"order":1234567890123456789,"s":"\\udc00\\ud800"}', "--link", "a"],
        ["append", "b", "--stdin"],
        ["key", "add", "--agent", "bot", "--shard", "b*"],
        ["append", "b", "by the bot", "--as", "bot"],
        ["append", "b2", "a shard of its own", "--as", "bot"],
        ["key", "rotate", "bot"],
        ["append", "b", "by its next key", "--as", "bot"],
        ["key", "rotate"],
        ["checkpoint"],
        ["key", "add", "--agent", "notary", "--role", "anchor"],
        ["append", "b2", "for the anchor's head"],
        ["checkpoint", "--as", "notary"],
        ["gc"],
        ["hold", "add", "case", "--shard", "a*", "--reason", "a letter"],
        ["retention", "set", "--shard", "b2", "--min", "1y", "--max", "2y"],
        ["erase", "b2@0", "--reason", "leaked", "--override-retention"],
        ["erase", "b@1", "b@2", "b@4", "--reason", "asked"],
        ["hold", "release", "case", "--reason", "settled"],
        ["update-ref", "b", "b@1", "--allow-truncation", "--reason", "inside a commit"],
        ["append", "b", "--stdin"],
        ["key", "revoke", "bot"],
        ["drain", "a"],
        ["seal", "--shard", "a", "--archive", tmp_path / "archives", "--prune"],
    ]:
        repo.run(*step, stdin="1\n2\n3\n4\n")
        assert agree(repo, first_key) == "OK", step
    repo.run("restore", *(tmp_path / "archives").iterdir())
    assert agree(repo, repo.run("key", "show")) == "OK"


def test_an_unsigned_repository(tmp_path):
    repo = Repository(tmp_path / "unsigned")
    repo.run("init", "--no-sign")
    repo.run("append", "a", "1")
    assert agree(repo) == "OK"
    assert agree(repo, "3b6a27bc" * 8) == "UNTRUSTED"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    repo = Repository(tmp_path_factory.mktemp("original") / "repo")
    repo.run("init")
    repo.keys = {"admin": repo.run("key", "show"), "stranger": repo.run("key", "new")}
    repo.keys["bot"] = repo.run("key", "new")
    repo.run("key", "add", repo.keys["bot"], "--agent", "bot", "--shard", "other")
    repo.keys["notary"] = repo.run("key", "new")
    repo.run("key", "add", repo.keys["notary"], "--agent", "notary", "--role", "anchor")
    for n in range(6):
        repo.run("append", "a", f'{{"outcome":"ok","n":{n}}}', "--source", "alice")
    repo.run("append", "other", "1")
    return repo


def tear(path):
    with path.open("ab") as file:
        file.write(path.read_bytes()[:60])


def remove_shard(root):
    shutil.rmtree(root / "packs/a")
    (root / "pins/a").unlink()
    (root / "refs/a").unlink()


def without_signatures(root):
    shard = Shard(root, "a")
    shard.signatures = []
    shard.save()


def without_body(root):
    shard = Shard(root, "a")
    shard.lines[2][1] = b"null"
    shard.save()


def head(root, /, **changes):
    """The true head of the shard "other", whose root is that of one leaf."""
    tip = (root / "refs/other").read_text().strip()
    leaf = verifier.repository.merkle_root([bytes.fromhex(tip[3:])])
    return {"shard": "other", "size": 1, "tip": tip, "root": "v1:" + leaf.hex()} | changes


def journal(root, key, kind, content):
    Shard(root, "_journal").append(key, kind, content).save().repin()


def erase_after(root, key, kind, content, **members):
    journal(root, key, kind, content)
    erasure = head(root) | {"entries": [], "reason": "r"} | members
    del erasure["root"]
    journal(root, key, "erase", erasure)


HOLD = {"name": "case", "shard": "o*", "reason": "r"}
RULE = {"shard": "other", "min_seconds": 60}
WRONG = "v1:" + "1" * 64
DAMAGE = {
    "nothing but repacking": ("OK", lambda r, k: Shard(r, "a").save().repin()),
    "a torn tail": ("OK", lambda r, k: tear(r / "packs/a/open.pack")),
    "no ref": ("OK", lambda r, k: (r / "refs/a").unlink()),
    "a ref of zeros": ("OK", lambda r, k: (r / "refs/a").write_text("v1:" + "0" * 64)),
    "ahead of the pin": ("OK", lambda r, k: Shard(r, "a").append(k["admin"], "t", 1).save()),
    "a true head": ("OK", lambda r, k: journal(r, k["admin"], "head", head(r))),
    "an anchor's head": ("OK", lambda r, k: journal(r, k["notary"], "head", head(r))),
    "an anchor's entry": (
        "UNTRUSTED",
        lambda r, k: Shard(r, "a").append(k["notary"], "t", 1).save().repin(),
    ),
    "an anchor's revocation": (
        "UNTRUSTED",
        lambda r, k: journal(r, k["notary"], "key_revoke", {"key": k["bot"], "cutoffs": {}}),
    ),
    "an outcome": ("TAMPERED", lambda r, k: Shard(r, "a").replace(2, b'"ok"', b'"no"').save()),
    "the tip's actor": (
        "TAMPERED",
        lambda r, k: Shard(r, "a").replace(5, b"alice", b"carol").save().repin(),
    ),
    "a cut tail": ("TAMPERED", lambda r, k: Shard(r, "a").cut(4).save()),
    "no signatures": ("TAMPERED", lambda r, k: without_signatures(r)),
    "a body removed": ("TAMPERED", lambda r, k: without_body(r)),
    "a stray ref": ("TAMPERED", lambda r, k: (r / "refs/a").write_text(WRONG)),
    "a false root": ("TAMPERED", lambda r, k: journal(r, k["admin"], "head", head(r, root=WRONG))),
    "a false tip": ("TAMPERED", lambda r, k: journal(r, k["admin"], "head", head(r, tip=WRONG))),
    "a shard removed": ("TAMPERED", lambda r, k: remove_shard(r)),
    "no pin": ("UNPINNED", lambda r, k: (r / "pins/a").unlink()),
    "a stranger's entry": (
        "UNTRUSTED",
        lambda r, k: Shard(r, "a").append(k["stranger"], "t", 1).save().repin(),
    ),
    "a writer in another's shard": (
        "UNTRUSTED",
        lambda r, k: Shard(r, "a").append(k["bot"], "t", 1).save().repin(),
    ),
    "a writer's head": ("UNTRUSTED", lambda r, k: journal(r, k["bot"], "head", head(r))),
    "an erasure under a hold": ("UNTRUSTED", lambda r, k: erase_after(r, k["admin"], "hold", HOLD)),
    "an erasure not cleared": (
        "UNTRUSTED",
        lambda r, k: erase_after(r, k["admin"], "retention", RULE),
    ),
    "an erasure too early": (
        "UNTRUSTED",
        lambda r, k: erase_after(r, k["admin"], "retention", RULE, cleared={"age_seconds": 59}),
    ),
    "an erasure in time": (
        "OK",
        lambda r, k: erase_after(r, k["admin"], "retention", RULE, cleared={"age_seconds": 60}),
    ),
    "a later record": ("UNSUPPORTED", lambda r, k: journal(r, k["admin"], "freeze", {})),
    "a later member": ("UNSUPPORTED", lambda r, k: journal(r, k["admin"], "head", head(r, x=1))),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage(original, tmp_path, name):
    status, damage = DAMAGE[name]
    root = shutil.copytree(original.path, tmp_path / "copy")
    damage(root, original.keys)
    assert agree(Repository(root), original.keys["admin"]) == status


def test_changed_bytes(tmp_path):
    """One verifier stops at the first fault and the other does not, so only passing is compared."""
    repo = Repository(shutil.copytree(ROOT / "testdata/format1/repo", tmp_path / "copy"))
    files = [
        *repo.path.glob("packs/*/*.pack"),
        *repo.path.glob("pins/*"),
        *repo.path.glob("refs/*"),
    ]
    rng, failed = random.Random(1), 0
    for path in sorted(files):
        data = path.read_bytes()
        for place in [len(data) - 1, *rng.sample(range(len(data)), 7)]:
            changed = data[place] ^ 1 << rng.randrange(8)
            path.write_bytes(data[:place] + bytes([changed]) + data[place + 1 :])
            ours = verifier.verify(repo.path)
            assert (ours.status == "OK") == (repo.verdict()["status"] == "OK"), (path, place)
            failed += ours.status != "OK"
        path.write_bytes(data)
    assert failed >= 8 * 9  # every change to the six packs and three pins
