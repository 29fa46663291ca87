import asyncio
import os
import subprocess

import pytest
from provider import Provider
from support import ROOT, Repository

import dsm

# Set before the frameworks are imported. CrewAI takes only "true".
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    OTEL_SDK_DISABLED="true",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)

# No test may reach the user's AWS account, or a metadata service.
for variable in [name for name in os.environ if name.startswith(("AWS_", "AMAZON_"))]:
    del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


@pytest.fixture(scope="session", autouse=True)
def binary(tmp_path_factory):
    """Builds dsm and puts it on PATH, then leaves the user's home and settings behind."""
    path = ROOT / ".tools/test/python/bin/dsm"
    subprocess.run(
        ["go", "build", "-buildvcs=false", "-o", path, "./cmd/dsm"], cwd=ROOT, check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("DSM_", "XDG_")):
                patch.delenv(name)
        patch.setenv("PATH", str(path.parent), prepend=os.pathsep)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield path


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A new signed repository in the working directory."""
    monkeypatch.chdir(tmp_path)
    repository = Repository(tmp_path / ".dsm")
    repository.run("init")
    return repository


@pytest.fixture
def client(repo):
    with dsm.Client(repo.path) as client:
        yield client


@pytest.fixture
def recorder(client):
    return dsm.Recorder(client)


@pytest.fixture
def provider(monkeypatch):
    """A scripted model. Its test needs the mark allow_hosts(["127.0.0.1"])."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Provider() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream_events"])
def drive(request, caplog):
    """Runs a runnable of LangChain's to its end, in each of the ways to do so."""

    async def events(runnable, *args):
        return [event async for event in runnable.astream_events(*args)]

    yield {
        "invoke": lambda runnable, *args: runnable.invoke(*args),
        "ainvoke": lambda runnable, *args: asyncio.run(runnable.ainvoke(*args)),
        "stream": lambda runnable, *args: list(runnable.stream(*args)),
        "astream_events": lambda runnable, *args: asyncio.run(events(runnable, *args)),
    }[request.param]
    assert [record.getMessage() for record in caplog.get_records("call")] == []
