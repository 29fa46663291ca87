"""A repository as its user sees it, through the command line."""

import json
import os
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import zstandard

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / os.environ.get("DSM_TOOLS_DIR", ".tools")


def lacking(name):
    """Skips the test or its module for want of a counterpart, or in CI fails it."""
    if os.environ.get("CI"):
        pytest.fail(f"{name} is missing: make tools")
    pytest.skip(f"{name} is missing: make tools", allow_module_level=True)


def counterpart(name):
    """Returns a path in the tools folder, which must be there."""
    if not (TOOLS / name).exists():
        lacking(name)
    return TOOLS / name


class Repository:
    def __init__(self, path):
        self.path = path

    def call(self, *args, stdin=""):
        command = ["dsm", "--data-dir", self.path, *args]
        return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")

    def run(self, *args, stdin=""):
        done = self.call(*args, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def log(self, *args):
        """Returns entries, oldest first."""
        lines = self.run("log", "--reverse", "--json", *args).split("\n")
        return [json.loads(line) for line in lines if line]

    def actions(self, *args):
        """Returns (action, args, outcome, result) for each result, and checks what it links to."""
        entries = {entry["id"]: entry for entry in self.log(*args)}
        found = []
        for entry in entries.values():
            if entry["type"] == "result":
                (intent,) = (entries[link] for link in entry["links"])
                assert intent["type"] == "intent"
                assert intent["session_id"] == entry["session_id"]
                content = intent["content"] | entry["content"]
                found.append(tuple(content.get(k) for k in ("action", "args", "outcome", "result")))
        return found

    def said(self, *args):
        """Returns the text of each prompt and reply."""
        entries = self.log("--type", "prompt", "--type", "model_call", *args)
        return [e["content"]["prompt" if e["type"] == "prompt" else "text"] for e in entries]

    def steps(self, *types):
        """Returns the latest session's entries of some types, in the order of a replay."""
        lines = self.run("replay", "--session", "last", "--json").split("\n")
        entries = [json.loads(line)["entry"] for line in lines]
        return [entry for entry in entries if entry["type"] in types]

    def totals(self):
        """Returns the number of model calls, and their tokens."""
        stats = json.loads(self.run("stats", "--json"))["total"]
        return stats["model_calls"], Counter(stats["usage"])

    def plain_bytes(self):
        """Returns all that the packs and blobs hold."""
        files = [*self.path.glob("packs/*/*.pack"), *self.path.glob("objects/*/*")]
        decompressor = zstandard.ZstdDecompressor()
        return b"".join(
            decompressor.stream_reader(path.read_bytes(), read_across_frames=True).readall()
            for path in files
        )

    @contextmanager
    def away(self):
        """Makes the repository unwritable, in a way that holds for root too."""
        elsewhere = self.path.rename(self.path.with_name("elsewhere"))
        self.path.write_text("not a directory")
        try:
            yield
        finally:
            self.path.unlink()
            elsewhere.rename(self.path)

    def verdict(self, *args):
        return json.loads(self.call("verify", "--json", *args).stdout)


def python(code):
    """Runs a program that imports the package, and returns its stderr."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "python/src")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stderr
