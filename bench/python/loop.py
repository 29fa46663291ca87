"""loop.py WRITER DIRECTORY CORPUS THREADS prints the seconds that writing the corpus took."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def client(directory):
    import dsm

    append = dsm.Client(directory).append
    return lambda event: append("events", event, type="intent", session_id="s-12")


def decorator(directory):
    import dsm

    tool = dsm.Recorder(dsm.Client(directory), strict=True).tool(lambda limit, query: query)
    return lambda event: tool(**event["args"])


def guardclaw(directory):
    from guardclaw import Ed25519KeyManager, GEFLedger, RecordType

    ledger = GEFLedger(Ed25519KeyManager.generate(), "bench", directory, mode="strict")

    def emit(event):
        ledger.emit(RecordType.EXECUTION, payload=event)

    synced, fsync = [], os.fsync
    os.fsync = synced.append
    emit({})
    os.fsync = fsync
    if not synced:
        sys.exit("this GuardClaw does not fsync each record")
    return emit


def main(writer, directory, corpus, threads):
    with open(corpus) as lines:
        events = [json.loads(line) for line in lines]
    write = {"client": client, "decorator": decorator, "guardclaw": guardclaw}[writer](directory)
    write(events[0])

    def write_share(first):
        for event in events[first :: int(threads)]:
            write(event)

    with ThreadPoolExecutor(int(threads)) as pool:
        start = time.perf_counter()
        list(pool.map(write_share, range(int(threads))))
        print(f"{time.perf_counter() - start:.6f}")


main(*sys.argv[1:])
