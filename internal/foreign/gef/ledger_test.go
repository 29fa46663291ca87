package gef

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gowebpki/jcs"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// ledger is test data, a line a record. It is made with jcs and crypto/ed25519,
// and so shares no code with what it tests.
type ledger []string

type members = map[string]any

func testKey(n byte) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(slices.Repeat([]byte{n}, 32)) }

func publicOf(n byte) keys.Public { return keys.Public(testKey(n)[32:]) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newLedger(records int) ledger { return ledger{}.grow(records, 1, nil) }

// grow adds records under a key. Each gets the members in change before signing.
func (l ledger) grow(records int, signer byte, change members) ledger {
	l, key := slices.Clone(l), testKey(signer)
	var previous [sha256.Size]byte
	if len(l) > 0 {
		previous = *l.head()
	}
	for range records {
		n := len(l)
		r := members{
			"gef_version": "1.0", "record_id": fmt.Sprint("gef-", n), "record_type": "execution", "agent_id": "agent",
			"signer_public_key": hex.EncodeToString(key[32:]), "sequence": n, "nonce": fmt.Sprintf("abcdef%026x", n),
			"timestamp": "2026-03-01T10:00:00.000Z", "causal_hash": hex.EncodeToString(previous[:]), "payload": members{"amount": 120},
		}
		maps.Copy(r, change)
		signed := must(jcs.Transform(must(json.Marshal(r))))
		previous, r["signature"] = sha256.Sum256(signed), base64.RawURLEncoding.EncodeToString(ed25519.Sign(key, signed))
		l = append(l, string(must(json.Marshal(r))))
	}
	return l
}

func (l ledger) head() *[sha256.Size]byte {
	var r map[string]json.RawMessage
	if err := json.Unmarshal([]byte(l[len(l)-1]), &r); err != nil {
		panic(err)
	}
	delete(r, "signature")
	return new(sha256.Sum256(must(jcs.Transform(must(json.Marshal(r))))))
}

// edit replaces text in a line, counted from 1.
func (l ledger) edit(line int, old, replacement string) ledger {
	if !strings.Contains(l[line-1], old) {
		panic("no " + old + " in " + l[line-1])
	}
	l = slices.Clone(l)
	l[line-1] = strings.Replace(l[line-1], old, replacement, 1)
	return l
}

func (l ledger) String() string { return strings.Join(l, "\n") + "\n" }

func save(t testing.TB, path, text string) string {
	t.Helper()
	storetest.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func tempLedger(t testing.TB, text string) string {
	t.Helper()
	return save(t, filepath.Join(t.TempDir(), "ledger.gef"), text)
}

func verifyText(t testing.TB, text string, o Options) *Report {
	t.Helper()
	return must(verifyStream(t.Context(), strings.NewReader(text), o))
}

// found spells a report's violations as "type@line", in order.
func found(r *Report) string {
	var list []string
	for _, v := range r.Violations {
		if list = append(list, v.Type); v.Line != nil {
			list[len(list)-1] += fmt.Sprint("@", *v.Line)
		}
	}
	return strings.Join(list, " ")
}
