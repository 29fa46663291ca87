package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() {
	register(suite{name: "daryl", title: "Daryl directories", run: darylSuite})
}

func darylSuite(e *env, t *table) error {
	count, dir := e.n/5, e.path("daryl")
	if err := writeDarylShard(dir, count); err != nil {
		return err
	}
	verify := []string{"verify", "--shard", "events", "--data-dir", dir}
	var peak int64
	peer, name, err := darylPeer(e, dir, count, verify)
	if err != nil {
		return err
	}
	times, err := medians(3, e.peaking(command{args: verify}, &peak), peer)
	if err != nil {
		return err
	}
	t.add(fmt.Sprintf("Verify %s entries in place", text.Number(count)), rate(count, times[0]), rate(count, times[1]).of(name), atLeast(5))
	t.add("Peak memory of verify", megabytes(peak), value{}, target{})
	t.note("dsm is timed as a whole process. The peer's start-up is left out.")

	repo := e.path("imported")
	if _, err := e.run(command{args: []string{"init", "--data-dir", repo}}); err != nil {
		return err
	}
	for _, work := range []string{"Import", "Import again, with nothing new"} {
		u, err := e.run(command{args: []string{"import", dir, "--data-dir", repo}})
		if err != nil {
			return err
		}
		t.add(work, rate(count, u.wall), value{}, target{})
	}
	return discard(dir, repo)
}

// darylLoop does the least that a Python verifier can: parse, encode and hash.
const darylLoop = `
import glob, hashlib, json, sys
good, prev = 0, None
for path in sorted(glob.glob(glob.escape(sys.argv[1]) + "/shards/events/*.jsonl")):
    for line in open(path, encoding="utf-8"):
        entry = json.loads(line)
        hashed = {k: entry[k] for k in ("content", "metadata", "prev_hash", "session_id", "source", "timestamp")}
        text = json.dumps(hashed, sort_keys=True, separators=(",", ":"))
        good += hashlib.sha256(text.encode()).hexdigest() == entry["hash"] and entry["prev_hash"] == prev
        prev = entry["hash"]
print(f"verified: {good} ")
`

// darylPeer times Daryl itself if it can be installed, and darylLoop otherwise.
func darylPeer(e *env, dir string, count int, verify []string) (trial, string, error) {
	name, work, idle := "Python loop", program("python3", "-c", darylLoop, dir), program("python3", "-c", "import hashlib, json")
	if exec.CommandContext(e.ctx, "bash", "../scripts/tools/daryl.sh").Run() == nil {
		daryl, err := filepath.Abs(tool("daryl", "dsm"))
		if err != nil {
			return nil, "", err
		}
		name, work, idle = "daryl-dsm 1.0.2", program(daryl, verify...), program(daryl, "--help")
	}
	return func() (time.Duration, error) {
		var out strings.Builder
		work.stdout = &out
		whole, err := e.run(work)
		if err == nil && !strings.Contains(out.String(), fmt.Sprintf("verified: %d ", count)) {
			err = fmt.Errorf("%s did not verify every entry: %s", name, &out)
		}
		startUp, idleErr := e.run(idle)
		return max(whole.wall-startUp.wall, time.Microsecond), errors.Join(err, idleErr)
	}, name, nil
}

// writeDarylShard lays events out as Daryl does, whose own writer would take
// minutes. The hashes have no prefix, which every release of Daryl accepts.
func writeDarylShard(dir string, count int) error {
	const perSegment = 10_000
	segments, pins := filepath.Join(dir, "shards", "events"), filepath.Join(dir, "integrity")
	if err := errors.Join(os.MkdirAll(segments, 0o750), os.MkdirAll(pins, 0o750)); err != nil {
		return err
	}
	var segment bytes.Buffer
	prev, written := "null", 0
	for event := range events(count) {
		at := time.Date(2026, 3, 1, 0, 0, written, 123456000, time.UTC).Format("2006-01-02T15:04:05.000000+00:00")
		links := fmt.Sprintf(`"metadata":{"event_type":"tool_call"},"prev_hash":%s,"session_id":"session-%d"`, prev, written/100)
		prev = fmt.Sprintf(`"%x"`, sha256.Sum256(fmt.Appendf(nil, `{"content":%q,%s,"source":"agent","timestamp":%q}`, event, links, at)))
		fmt.Fprintf(&segment, `{"content":%q,"hash":%s,"id":"00000000-0000-4000-8000-%012x",%s,"shard":"events","source":"agent","timestamp":%q,"version":"v2.0"}`+"\n",
			event, prev, written, links, at)
		if written++; written%perSegment == 0 || written == count {
			name := fmt.Sprintf("events_%04d.jsonl", (written-1)/perSegment+1)
			if err := os.WriteFile(filepath.Join(segments, name), segment.Bytes(), 0o600); err != nil {
				return err
			}
			segment.Reset()
		}
	}
	pin := fmt.Appendf(nil, `{"shard_id":"events","last_hash":%s,"entry_count":%d}`, prev, count)
	return os.WriteFile(filepath.Join(pins, "events_last_hash.json"), pin, 0o600)
}
