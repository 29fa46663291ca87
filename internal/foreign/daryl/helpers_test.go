package daryl

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/verdict"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	segment = "shards/notes/notes_0001.jsonl"
	pinFile = "integrity/notes_last_hash.json"
	noon    = "2026-03-01T12:00:00.250000+00:00"
)

// trail writes a shard as Daryl would. Callers give JSON in Python's spelling,
// so the expected hashes owe nothing to the code under test.
type trail struct {
	id     string
	lines  []string
	hashes []string
}

func (t *trail) add(id, content, metadata string) *trail {
	prev := "null"
	if len(t.hashes) > 0 {
		prev = fmt.Sprintf("%q", t.hashes[len(t.hashes)-1])
	}
	hash := fmt.Sprintf("v1:%x", sha256.Sum256(fmt.Appendf(nil,
		`{"content":%s,"metadata":%s,"prev_hash":%s,"session_id":"s1","source":"agent","timestamp":%q}`, content, metadata, prev, noon)))
	t.hashes = append(t.hashes, hash)
	t.lines = append(t.lines, fmt.Sprintf(
		`{"content":%s,"hash":%q,"id":%q,"metadata":%s,"prev_hash":%s,"session_id":"s1","shard":%q,"source":"agent","timestamp":%q,"version":"v2.0"}`+"\n",
		content, hash, id, metadata, prev, t.id, noon))
	return t
}

func (t *trail) fill(word string, n int) *trail {
	for range n {
		i := len(t.lines)
		t.add(fmt.Sprint("id-", i), fmt.Sprintf(`"%s %d"`, word, i), "{}")
	}
	return t
}

func (t *trail) intent(id string) *trail {
	return t.add(id, `"{\"action_name\": \"pay\", \"payload\": {\"order\": 12345678901234567890}}"`,
		fmt.Sprintf(`{"action_name":"pay","event_type":"action_intent","intent_id":%q}`, id))
}

func (t *trail) result(intent string, success bool) *trail {
	return t.add("of-"+intent, fmt.Sprintf(`"{\"result\": \"done\", \"success\": %t}"`, success),
		fmt.Sprintf(`{"event_type":"action_result","intent_id":%q,"success":%t}`, intent, success))
}

func (t *trail) memory(id, kind string, dependsOn ...string) *trail {
	refs := strings.ReplaceAll(fmt.Sprintf("%q", dependsOn), " ", ",")
	content := fmt.Sprintf(`{"confidence":1.0,"depends_on":%s,"kind":%q,"schema":"agent_memory.v1","source_refs":[],"statement":%q}`, refs, kind, id)
	return t.add(id, fmt.Sprintf("%q", content), `{"event_type":"agent_memory"}`)
}

func notes(n int) *trail { return (&trail{id: "notes"}).fill("note", n) }

// pin returns the pin that Daryl wrote when the trail had count entries.
func (t *trail) pin(count int) string {
	return fmt.Sprintf("{\n  \"shard_id\": %q,\n  \"last_hash\": %q,\n  \"entry_count\": %d\n}", t.id, t.hashes[count-1], count)
}

func (t *trail) text() string { return strings.Join(t.lines, "") }

// tree is a data directory, by path.
type tree map[string]string

func (t *trail) tree() tree {
	return tree{folder(t.id) + "/notes_0001.jsonl": t.text(), "integrity/" + t.id + pinSuffix: t.pin(len(t.lines))}
}

func (files tree) dir() *Dir {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return &Dir{files: fsys, path: "data"}
}

func mustVerify(t *testing.T, d *Dir, shards ...string) *verdict.Report {
	t.Helper()
	report, err := d.Verify(t.Context(), verify.Options{Shards: shards})
	storetest.Check(t, err)
	return report
}

// outline gives the status, then the code and line of each finding and note.
func outline(report *verdict.Report) string {
	words := []string{string(report.Status)}
	list := func(findings []verdict.Finding) {
		for _, f := range findings {
			words = append(words, strings.TrimSuffix(fmt.Sprint(f.Code, ":", f.Line), ":0"))
		}
	}
	list(report.Findings)
	for _, s := range report.Shards {
		list(s.Findings)
		list(s.Notes)
	}
	return strings.Join(words, " ")
}
