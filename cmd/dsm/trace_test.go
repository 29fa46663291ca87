//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/verdict"
)

// TestRealTrace takes a real agent's messages in, out, and through damage.
func TestRealTrace(t *testing.T) {
	trace, err := os.ReadFile(testenv.Conformance(t, "traces", "airline-agent.jsonl"))
	sh := newShell(t)
	sh.check(err)
	messages := slices.Collect(bytes.Lines(trace))
	key := strings.TrimSpace(sh.run(0, "", "key", "show"))
	ids := strings.Fields(sh.run(0, string(trace), "append", "trace", "--stdin"))
	sh.run(0, "", "gc")

	logged := slices.Collect(strings.Lines(sh.run(0, "", "log", "trace", "--reverse", "--json")))
	if len(logged) != len(messages) || len(ids) != len(messages) {
		t.Fatalf("%d messages gave %d IDs and %d entries", len(messages), len(ids), len(logged))
	}
	for i, line := range logged {
		var got struct {
			ID      string
			Content json.RawMessage
		}
		var want bytes.Buffer
		sh.check(json.Unmarshal([]byte(line), &got))
		sh.check(json.Compact(&want, messages[i]))
		if got.ID != ids[i] || string(got.Content) != want.String() {
			t.Fatalf("message %d came back as %s", i, line)
		}
	}

	verify := func(code int) *verdict.Shard {
		var report verdict.Report
		sh.check(json.Unmarshal([]byte(sh.run(code, "", "verify", "--key", key, "--json")), &report))
		return report.Shards[0]
	}
	if s := verify(0); s.Verified != uint64(len(messages)) || s.Trust != verdict.TrustPinned {
		t.Errorf("the intact trace gave %+v", s)
	}

	packs, err := filepath.Glob(filepath.Join(sh.dir, ".dsm", "packs", "trace", "*-*.pack"))
	sh.check(err)
	last := packs[len(packs)-1]
	intact, err := os.ReadFile(last)
	sh.check(err)
	flipped := bytes.Clone(intact)
	flipped[len(flipped)/2] ^= 1
	sh.check(os.Chmod(last, 0o600))
	for name, damaged := range map[string][]byte{"changed byte": flipped, "cut tail": intact[:len(intact)-100]} {
		sh.check(os.WriteFile(last, damaged, 0o600))
		s := verify(1)
		// Entries before the bad one in its block may fall with it: their signature is at its end.
		f := s.Findings[0]
		if s.Status != verdict.Tampered || f.Seq == nil || s.Stands(*f.Seq) || !s.Stands(0) {
			t.Fatalf("%s: the verdict does not name a bad entry: %+v", name, s)
		}
		sh.run(1, "", "show", fmt.Sprint("trace@", *f.Seq))
	}
}
