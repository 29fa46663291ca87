package formatspec

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fenced returns the text of the page's code block with that info string.
func fenced(t *testing.T, info string) string {
	t.Helper()
	page := string(must(os.ReadFile(filepath.Join(testenv.Root(t), "docs", "format.md"))))
	_, rest, _ := strings.Cut(page, "\n```"+info+"\n")
	text, _, found := strings.Cut(rest, "\n```\n")
	if !found {
		t.Fatalf("docs/format.md has no block %q", info)
	}
	return text + "\n"
}

func hexLines(data []byte) (text string) {
	for line := range slices.Chunk(data, 40) {
		text += hex.EncodeToString(line) + "\n"
	}
	return text
}

func TestVectors(t *testing.T) {
	key, identity := keys.FromSeed([32]byte{}), objects.Sum([]byte("identity"))
	when := time.Date(2026, 3, 1, 10, 0, 0, 123456000, time.UTC)
	body := objects.Body{Content: []byte(`{"action": "refund", "order": 1234567890123456789}`)}
	bodyLine := must(body.AppendSalted(nil))
	copy(bodyLine[len(`{"salt":"`):], "000102030405060708090a0b0c0d0e0f")
	entry := objects.Entry{
		Shard: "sessions", BodyID: objects.Sum(bodyLine), Key: key.Public().String(),
		SessionID: "s-12", Source: "café \"7\"", Type: "intent", Time: when,
	}
	id := objects.Sum(entry.AppendJSON(nil))
	lines := fmt.Appendf(nil, "%s\n%s\n", entry.AppendJSON(nil), bodyLine)
	message := journal.CommitMessage(identity, entry.Shard, 0, 0, id)
	signature := key.Sign(message)
	contents := pack.Contents{Count: 1, Lines: lines, Signatures: []pack.Signature{{Bytes: [64]byte(signature)}}}
	block := contents.Encode(nil, false)
	before, after, _ := bytes.Cut(block, lines)
	var index pack.IndexBuilder
	index.Add(pack.Span{End: 1, Earliest: when.UnixMicro(), Latest: when.UnixMicro()}, int64(len(block)), []objects.ID{id, entry.BodyID})
	var tree merkle.Tree
	for _, leaf := range []objects.ID{identity, entry.BodyID, id} {
		tree.Add(leaf)
	}
	pinned := pin.Line{Size: 1, Tip: id, Time: when, Action: pin.Create}
	cut := pin.Line{Time: when, Action: pin.Truncate, Reason: "disk lost"}

	for name, want := range map[string]string{
		"lines":      string(lines),
		"message":    string(message),
		"signature":  hexLines(signature),
		"block":      hexLines(before) + "(the two lines)\n" + hexLines(after),
		"index":      hexLines(index.Encode()),
		"pin":        string(cut.Encode(pinned.Encode(nil))),
		"root":       tree.Root().String() + "\n",
		"checkpoint": string(checkpoint.Sign("example.com/billing", 3, tree.Root(), key).Note()),
		"rotation": string(journal.RotationMessage(identity, entry.BodyID, key.Public(), keys.FromSeed([32]byte{1}).Public(),
			map[string]journal.Mark{"sessions": {Size: 1, Tip: id}})),
	} {
		if got := fenced(t, "text "+name); got != want {
			t.Errorf("vector %s: the page has\n%sthe code gives\n%s", name, got, want)
		}
	}
}
