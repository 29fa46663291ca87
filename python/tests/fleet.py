"""A small fleet with one of everything that counting must get right, and a bucket for it."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support import Repository

import dsm

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
ODD = {"text": 'nul \x00, \u2028, "quotes", \\ and \U0001f600', "big": 10**30}
ASKED_AT = "2020-01-02T03:04:05.000006Z"


def run(*args):
    return subprocess.run(["dsm", *args], check=True, capture_output=True, text=True).stdout


def machine(path):
    repository = Repository(path)
    repository.run("init")
    return repository


def act(client, shard, action, *outcomes, **labels):
    intent = client.append(shard, {"action": action, "args": {}}, type="intent", **labels)
    for outcome in outcomes:
        client.append(shard, {"outcome": outcome}, type="result", links=[intent], **labels)
    return intent


def call(client, shard, model, usage, **labels):
    return client.append(shard, {"model": model, "usage": usage}, type="model_call", **labels)


def work(repository):
    with dsm.Client(repository.path) as client:
        one = {"session_id": "s-1", "source": "agent"}
        act(client, "sessions", "read", "ok", **one)
        act(client, "sessions", "retried", "tool_error", "ok", **one)
        act(client, "sessions", "broken", "tool_error", **one)
        act(client, "sessions", "forbidden", "denied", **one)
        act(client, "sessions", "orphan", **one)
        act(client, "sessions", "late", "ok", metadata={"asked_at": ASKED_AT}, **one)
        client.append("sessions", "out of memory", type="error", **one)
        usage = {"input_tokens": 100, "output_tokens": 7, "cache_write_tokens": 3}
        call(client, "sessions", "small", usage, **one)
        call(client, "sessions", "small", {"cache_read_tokens": 60}, metadata={"repeats": True})
        call(client, "sessions", "large", {"input_tokens": "many"}, **one)
        secret = call(client, "sessions", "large", {"input_tokens": 9000}, **one)
        client.append("sessions", {"path": "a.py", "diff": ""}, type="file_change", **one)
        act(client, "sessions", "traced", "ok", session_id=TRACE)
        slow = act(client, "sessions", "slow", "paused", **one)
        repository.run("erase", secret, "--reason", "test")
        repository.run("seal", "--shard", "sessions")
        client.append("sessions-2", {"outcome": "tool_error"}, type="result", links=[slow])
        client.append("sessions-2", {}, metadata={"joins": True, "trace": TRACE}, **one)
        client.append("notes", ODD, attach=[__file__])
        for length in (500_000, 890_000, 1_100_000, 1):  # around the size of a batch
            client.append("notes", "x" * length)


def build(folder):
    """Makes the folder `fleet` and the file `fleet.keys`, and returns the two machines."""
    laptop, runner = machine(folder / "laptop"), machine(folder / "runner")
    work(laptop)
    runner.run("key", "add", "--agent", "builder", "--shard", "jobs")
    with dsm.Client(runner.path, agent="builder") as client:
        act(client, "jobs", "build", "protocol_error", session_id="s-2")
        runner.run("push", folder / "fleet/runner-old")
        call(client, "jobs", "large", {"input_tokens": 5000, "output_tokens": 80}, session_id="s-2")
    for repository in (laptop, runner):
        repository.run("push", folder / "fleet" / repository.path.name)
    keys = [f"{r.run('key', 'show')} {r.path.name}\n" for r in (laptop, runner)]
    (folder / "fleet.keys").write_text("".join(keys))
    return laptop, runner


def tamper(repository, shard):
    """Changes a byte amid a shard's first pack."""
    pack = min(Path(repository, "packs", shard).glob("*.pack"))
    data = bytearray(pack.read_bytes())
    data[len(data) // 2] ^= 1
    pack.chmod(0o600)
    pack.write_bytes(data)


def stats(*args):
    return json.loads(run("stats", "--json", *args))["total"]


@contextmanager
def seaweedfs(weed, folder):
    """Serves the bucket `trails` on loopback, and gives the variables that reach it."""
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8)]
        ports = [listener.getsockname()[1] for listener in listeners]
    command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"]
    command += ["-volume.max=32", "-s3.port.iceberg=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    for i, part in enumerate(("s3", "master", "volume", "filer")):
        command += [f"-{part}.port={ports[2 * i]}", f"-{part}.port.grpc={ports[2 * i + 1]}"]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
        "AWS_ACCESS_KEY_ID": "dummy-access-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    env = os.environ | settings | {"HOME": str(folder), "TMPDIR": str(folder)}
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stderr=out) as server:
        try:
            while not is_ready(filer=ports[6], s3=ports[0]):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield settings
        finally:
            server.kill()  # it takes 20 seconds to stop by itself
            for port in ports:
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()


def is_ready(filer, s3):
    """The first file in a bucket's folder makes the bucket."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    first = f"http://127.0.0.1:{filer}/buckets/trails/ready"
    with suppress(OSError):
        direct.open(urllib.request.Request(first, b"yes", method="PUT")).close()
        socket.create_connection(("127.0.0.1", s3)).close()
        return True
    return False
