"""The manual's examples run as they are written."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import verifier
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from support import ROOT, TOOLS, Repository, counterpart


def fences(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_python_page(repo):
    for example in fences((ROOT / "docs/python.md").read_text(), "python"):
        exec(example, {})
    assert [action[:3] for action in repo.actions()] == [
        ("refund", {"order": 1042, "api_key": "[REDACTED]"}, "ok"),
        ("lookup", {"ssn": "[REDACTED]"}, "ok"),
        ("send_mail", {"subject": "Refund"}, "ok"),
        ("add", {"a": 1, "b": 2}, "ok"),
        ("refund", {"order": 1042}, "ok"),
    ]
    assert b"Ada" not in repo.plain_bytes()


def shell(script, stdin=""):
    done = subprocess.run(["sh", "-ec", script], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def new_user(tmp_path, monkeypatch):
    """An empty home and project, with a pip and an npx that need no network."""
    server = counterpart("mcp-filesystem/node_modules/.bin/mcp-server-filesystem")
    for name in ("home", "project", "bin"):
        (tmp_path / name).mkdir()
    (tmp_path / "home/dsm").symlink_to(ROOT)
    npx = tmp_path / "bin/npx"
    npx.write_text(
        f"""#!/bin/sh -e
        [ "$1 $2" = "-y @modelcontextprotocol/server-filesystem" ]
        shift 2
        exec '{server}' "$@"
        """
    )
    npx.chmod(0o755)
    for folder in (TOOLS / "bin", Path(sys.executable).parent, npx.parent):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    for name, value in {
        "HOME": tmp_path / "home",
        "PIP_NO_INDEX": 1,
        "PIP_NO_BUILD_ISOLATION": 0,  # pip reads this one the wrong way round
        "PIP_TARGET": tmp_path / "site",
        "PYTHONPATH": tmp_path / "site",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


async def call_mcp_tool(server, name, arguments):
    parameters = StdioServerParameters(**server)
    async with stdio_client(parameters, sys.__stderr__) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        return await session.call_tool(name, arguments)


def call_hooked_tool(settings):
    """Does what Claude Code does around a tool call."""
    call = {"session_id": "s-1", "tool_name": "Bash", "tool_use_id": "t1"}
    call |= {"cwd": os.getcwd(), "tool_input": {"command": "ls"}}
    for event, more in (("PreToolUse", {}), ("PostToolUse", {"tool_response": {"stdout": ""}})):
        (hook,) = settings["hooks"][event][0]["hooks"]
        assert shell(hook["command"], json.dumps(call | more | {"hook_event_name": event})) == ""


def test_three_recorders_from_the_readme_make_one_trail(new_user):
    section = (
        (ROOT / "README.md").read_text().split("## Record other agents\n")[1].split("\n## ")[0]
    )
    set_up, look = fences(section, "sh")
    (configuration,), (program,) = fences(section, "json"), fences(section, "python")

    shell(set_up)
    (server,) = json.loads(configuration)["mcpServers"].values()
    assert not asyncio.run(call_mcp_tool(server, "list_directory", {"path": "."})).isError
    call_hooked_tool(json.loads(Path(".claude/settings.local.json").read_text()))
    shell("python -", program)

    printed = shell(look)
    assert "verdict: OK" in printed
    repo = Repository(new_user / "project/.dsm")
    actions = [(action[0], action[2]) for action in repo.actions()]
    assert actions == [("list_directory", "ok"), ("Bash", "ok"), ("add", "ok")]
    assert all(entry["id"][3:10] in printed for entry in repo.log("sessions"))
    assert verifier.verify(repo.path).status == "OK"

    # What pip installed has its types, and works with every other package hidden.
    assert (new_user / "site/dsm/py.typed").exists()
    shell("python -S -", "import dsm; assert dsm.Client().verify()")
