"""The answer of `dsm verify`."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Verdict:
    """True only if the status is OK. It shows integrity, never that the content is true."""

    status: str
    #: "pinned" if a key was given, else "repository" or "unsigned".
    trust: str
    #: What is wrong in any shard, each with a "code" and a "message".
    findings: list[dict[str, Any]]
    #: All that `dsm verify --json` prints.
    report: dict[str, Any] = field(repr=False)

    def __bool__(self) -> bool:
        return self.status == "OK"


def read_verdict(report: dict[str, Any]) -> Verdict:
    parts = [report, report.get("journal") or {}, *report["shards"]]
    findings = [finding for part in parts for finding in part.get("findings") or []]
    return Verdict(report["status"], report.get("trust", ""), findings, report)
