"""A repository as its user sees it, through the command line."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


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

    def verdict(self, *args):
        return json.loads(self.call("verify", "--json", *args).stdout)
