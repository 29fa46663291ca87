package formatspec

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

var fixtureShards = []string{"_journal", "notes", "sessions"}

func fixture(t *testing.T, name string) string {
	return filepath.Join(testenv.Root(t), "testdata", "format1", name)
}

func openFixture(t *testing.T) *store.Store {
	s := must(store.Open(fixture(t, "repo"), store.Options{KeyDir: t.TempDir()}))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestFormat1VerifiesUnderItsKey(t *testing.T) {
	s := openFixture(t)
	key := must(keys.ParsePublic(strings.TrimSpace(string(must(os.ReadFile(fixture(t, "key")))))))
	options := verify.Options{Keys: []keys.Public{key}}
	for _, report := range []*verdict.Report{must(s.Verify(t.Context(), options)), must(s.Reader().Fsck(t.Context(), options))} {
		got := fmt.Sprint(report.Status, " ", report.Trust)
		for _, shard := range report.Shards {
			got += fmt.Sprintf("; %s: %d verified, %d cut, %d signers", shard.ID, shard.Verified, shard.Truncations, len(shard.Signers))
		}
		if want := "OK pinned; notes: 3 verified, 1 cut, 2 signers; sessions: 11 verified, 0 cut, 3 signers"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	options.Keys = []keys.Public{keys.Generate().Public()}
	if status := must(s.Verify(t.Context(), options)).Status; status != verdict.Untrusted {
		t.Errorf("under another key: %s", status)
	}
}

func TestFormat1ReadsWhole(t *testing.T) {
	s := openFixture(t)
	var records, blobs []byte
	for _, shard := range fixtureShards {
		for record, err := range s.Log(shard, chain.Query{}) {
			records = append(must(record, err).AppendJSON(records), '\n')
			if found := must(s.Resolve(record.ID.String())); found.ID != record.ID {
				t.Errorf("%s resolves to %s", record.ID, found.ID)
			}
			for _, blob := range record.Blobs {
				r, _, err := s.Reader().OpenBlob(blob.ID)
				blobs = append(blobs, must(io.ReadAll(must(r, err)))...)
				_ = r.Close()
			}
		}
	}
	if want := must(os.ReadFile(fixture(t, "records.jsonl"))); !bytes.Equal(records, want) {
		t.Errorf("got\n%swant\n%s", records, want)
	}
	if string(blobs) != strings.Repeat("an attached file\n", 40) {
		t.Errorf("the blob reads %q", blobs)
	}
}

// runCheck runs the page's script with the real tools.
func runCheck(t *testing.T, repo, shard string) (string, error) {
	t.Helper()
	path := os.Getenv("PATH")
	for _, tool := range []string{"zstd", "jq", "sha256sum"} {
		path = filepath.Dir(testenv.Tool(t, tool)) + string(filepath.ListSeparator) + path
	}
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "sh"), "-c", fenced(t, "sh check"), "check.sh", repo, shard)
	cmd.Env = append(os.Environ(), "PATH="+path)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestShellCheckPassesEveryShard(t *testing.T) {
	for _, shard := range fixtureShards {
		tip := must(openFixture(t).Resolve(shard))
		want := fmt.Sprintf("%s: %d entries, 0 bodies absent, tip %s\n", shard, tip.Seq+1, tip.ID)
		if out, err := runCheck(t, fixture(t, "repo"), shard); err != nil || out != want {
			t.Errorf("got %q, %v; want %q", out, err, want)
		}
	}
}

func TestShellCheckFailsAnAlteredChain(t *testing.T) {
	replace := func(old, replacement string) func(string) string {
		return func(lines string) string { return strings.Replace(lines, old, replacement, 1) }
	}
	for want, c := range map[string]struct {
		pack  string
		alter func(lines string) string
	}{
		"the body of entry 0 was altered": {"0*.pack", replace("refund", "refuse")},
		"entry 2 does not follow":         {"0*.pack", replace(`"type":"result"`, `"type":"denied"`)},
		"entry 0 does not follow":         {"0*.pack", func(lines string) string { return strings.SplitN(lines, "\n", 3)[2] }},
		"the chain ends at 11":            {"open.pack", replace(`"s-2"`, `"s-3"`)},
		"the chain ends at 9":             {"open.pack", func(string) string { return "" }},
	} {
		repo := t.TempDir()
		storetest.Check(t, os.CopyFS(repo, os.DirFS(fixture(t, "repo"))))
		path := must(filepath.Glob(filepath.Join(repo, "packs", "sessions", c.pack)))[0]
		lines := must(must(zstd.NewReader(nil)).DecodeAll(must(os.ReadFile(path)), nil))
		altered := must(zstd.NewWriter(nil, zstd.WithZeroFrames(true))).EncodeAll([]byte(c.alter(string(lines))), nil)
		storetest.Check(t, os.WriteFile(path, altered, 0o600))
		if out, err := runCheck(t, repo, "sessions"); err == nil || !strings.Contains(out, want) {
			t.Errorf("got %q, %v; want %q", out, err, want)
		}
	}
}
