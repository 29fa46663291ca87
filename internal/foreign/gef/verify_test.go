package gef

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
)

// Each of these gets a wrong or misleading answer from `guardclaw verify`.
func TestGuardClawsWrongAnswers(t *testing.T) {
	base := newLedger(6)
	signature := base[1][strings.Index(base[1], `"signature":"`)+13:][:86]
	identity := "01" + strings.Repeat("00", 31)
	fitsAnything := base64.RawURLEncoding.EncodeToString(append([]byte{1}, make([]byte, 63)...))
	weak := ledger{}.grow(1, 1, members{"signer_public_key": identity})
	weak = weak.edit(1, weak[0][strings.Index(weak[0], `"signature":"`)+13:][:86], fitsAnything)
	tampered := base.edit(2, "120", "999")
	for _, c := range []struct {
		name, text string
		options    Options
		want       string
		verified   uint64
	}{
		{"cut tail", base[:4].String(), Options{Head: base.head()}, "head_mismatch", 4},
		{"re-signed, key known", ledger{}.grow(6, 2, nil).String(), Options{Keys: []keys.Public{publicOf(1)}}, "untrusted_key@1", 0},
		{"re-signed, head known", ledger{}.grow(6, 2, nil).String(), Options{Head: base.head()}, "head_mismatch", 6},
		{"tail under another key", base[:4].grow(2, 2, nil).String(), Options{}, "mixed_signer@5", 4},
		{"added member", base.edit(2, "{", `{"approved":true,`).String(), Options{}, "schema@2", 1},
		{"added session_id", base.edit(2, "{", `{"session_id":"s",`).String(), Options{}, "schema@2", 1},
		{"duplicate member", base.edit(2, "{", `{"payload":{},`).String(), Options{}, "malformed_json@2", 1},
		{"duplicate signature", base.edit(2, "{", `{"signature":"",`).String(), Options{}, "malformed_json@2", 1},
		{"empty payload removed", base.grow(1, 1, members{"payload": members{}}).edit(7, `"payload":{},`, "").String(), Options{}, "schema@7", 6},
		{"identity key", weak.String(), Options{}, "invalid_signature@1", 0},
		{"empty file", "", Options{}, "empty_ledger", 0},
		{"only blank lines", "\n \r\n", Options{}, "empty_ledger", 0},
		{"repeated id", base.grow(1, 1, members{"record_id": "gef-1"}).String(), Options{}, "schema@7", 6},
		{"repeated nonce", base.grow(1, 1, members{"nonce": fmt.Sprintf("abcdef%026x", 1)}).String(), Options{}, "schema@7", 6},
		{"upper-case nonce", base.grow(1, 1, members{"nonce": fmt.Sprintf("ABCDEF%026x", 1)}).String(), Options{}, "schema@7", 6},
		{"month 13", base.grow(1, 1, members{"timestamp": "2026-13-01T10:00:00.000Z"}).String(), Options{}, "schema@7", 6},
		{"sequence true", base[:1].grow(1, 1, members{"sequence": true}).String(), Options{}, "schema@2", 1},
		{"CR line ends", strings.Join(base, "\r"), Options{}, "malformed_json@1", 0},
		{"no-break space", base[0] + "\u00a0\n", Options{}, "malformed_json@1", 0},
		{"file separator", base[0] + "\x1c\n", Options{}, "malformed_json@1", 0},
		{"padded signature", base.edit(2, signature, signature+"==").String(), Options{}, "invalid_signature_encoding@2", 1},
		{"signature with +", base.edit(2, signature, "+"+signature[1:]).String(), Options{}, "invalid_signature_encoding@2", 1},
		{"spare signature bits", base.edit(2, signature, signature[:85]+string(signature[85]+1)).String(), Options{}, "invalid_signature_encoding@2", 1},
		{"newlines in signature", base.edit(2, signature, signature[:84]+`\n\n`).String(), Options{}, "invalid_signature_encoding@2", 1},
		{"agent filter keeps nothing", tampered.String(), Options{Filter: Filter{Agent: "nobody"}}, "invalid_signature@2", 1},
		{"range keeps nothing", tampered.String(), Options{Filter: Filter{Start: 50, End: 60}}, "invalid_signature@2", 1},
		{"range of a clean ledger", base.String(), Options{Filter: Filter{Start: 2, End: 4}}, "", 6},
		{"byte order mark", input.Mark + base.String(), Options{}, "", 6},
		{"bare record id", base.grow(1, 1, members{"record_id": "79bac5a3"}).String(), Options{}, "", 7},
		{"torn tail", base[:5].String() + base[5][:100], Options{}, "malformed_json@6", 5},
		{"bad UTF-8", base.edit(3, "120", "\"\xff\"").String(), Options{}, "malformed_json@3", 2},
		{"NaN", base.edit(3, "120", "NaN").String(), Options{}, "malformed_json@3", 2},
		{"lone surrogate", base.edit(3, "120", `"\ud800"`).String(), Options{}, "malformed_json@3", 2},
		{"edit names its own line", tampered.String(), Options{}, "invalid_signature@2", 1},
		{"one deletion, one violation", slices.Concat(base[:2], base[3:]).String(), Options{}, "sequence_gap@3", 2},
		{"forged twin", slices.Concat(tampered[:2], base[1:]).String(), Options{}, "invalid_signature@2", 1},
		{"swap", ledger{base[0], base[2], base[1]}.String(), Options{}, "sequence_gap@2 sequence_order@3", 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := verifyText(t, c.text, c.options)
			if found(r) != c.want || r.Valid != (c.want == "") || r.Verified != c.verified {
				t.Errorf("valid %v, %d verified, violations %v; want %d and %q", r.Valid, r.Verified, r.Violations, c.verified, c.want)
			}
		})
	}
}

func TestForgedRecordsCountAsInvalid(t *testing.T) {
	base := newLedger(4)
	r := verifyText(t, slices.Concat(base.edit(2, "120", "999")[:2], base.grow(2, 2, nil)[1:]).String(), Options{})
	if r.ValidSignatures != 4 || r.InvalidSignatures != 3 || !slices.Equal(r.Signers, []keys.Public{publicOf(1), publicOf(2)}) {
		t.Errorf("%d valid, %d invalid, signers %v", r.ValidSignatures, r.InvalidSignatures, r.Signers)
	}
}

func TestWarnings(t *testing.T) {
	base := newLedger(1)
	big := base.grow(1, 1, members{"payload": members{"n": 9007199254740993}})
	for _, c := range []struct {
		ledger ledger
		want   string
	}{
		{big, "rounded_number"},
		{big.edit(2, "9007199254740993", "9007199254740992"), "rounded_number"},
		{base.edit(1, "120", "120.000000000000000001"), "rounded_number"},
		{base.grow(1, 1, members{"timestamp": "2020-03-01T10:00:00.000Z"}), "clock_stepped_back"},
		{base.grow(1, 1, members{"record_type": "genesis"}), "later_genesis"},
		{base.edit(1, "120", "1.20e2"), ""},
	} {
		r, got := verifyText(t, c.ledger.String(), Options{}), ""
		for _, w := range r.Warnings {
			got += w.Type
		}
		if !r.Valid || got != c.want {
			t.Errorf("%s: valid %v, warnings %q, want %q", c.ledger, r.Valid, got, c.want)
		}
	}
}

func TestWhatTheCallerAllows(t *testing.T) {
	base := newLedger(3)
	if r := verifyText(t, base.grow(2, 2, nil).String(), Options{Keys: []keys.Public{publicOf(2), publicOf(1)}}); !r.Valid {
		t.Errorf("both keys named: %v", r.Violations)
	}
	mixed := base.grow(2, 1, members{"agent_id": "other"}).String()
	if got := found(verifyText(t, mixed, Options{})); got != "mixed_agent_id@4" {
		t.Errorf("two agents: %s", got)
	}
	if r := verifyText(t, mixed, Options{MixedAgents: true, Filter: Filter{Agent: "other"}}); !r.Valid || r.Total != 2 {
		t.Errorf("two agents allowed: %d kept, %v", r.Total, r.Violations)
	}
	r := verifyText(t, base.String(), Options{Head: base[:2].head()})
	if !r.Valid || *r.KnownHeadSequence != 1 || !strings.Contains(r.Scope[0], "goes on past the given head") {
		t.Errorf("grown past its head: %+v", r)
	}
}

func TestEveryChangedByteFails(t *testing.T) {
	text := []byte(newLedger(2).String())
	for i := range text {
		text[i] ^= 1
		if verifyText(t, string(text), Options{}).Valid {
			t.Errorf("valid with byte %d changed: %s", i, text)
		}
		text[i] ^= 1
	}
}

func TestLinesAreCountedAcrossChunks(t *testing.T) {
	long := ledger{}.grow(40, 1, members{"payload": members{"amount": 120, "text": strings.Repeat("x", chunkSize/20)}}).
		grow(1, 1, members{"payload": members{"text": strings.Repeat("x", 2*chunkSize)}}).grow(2, 1, nil)
	blanks := strings.Repeat("\n", 3*maxChunkLines)
	if r := verifyText(t, blanks+long.String(), Options{Head: long.head()}); !r.Valid || r.Verified != 43 {
		t.Errorf("%d verified, %v", r.Verified, r.Violations)
	}
	want := fmt.Sprintf("invalid_signature@%d invalid_signature@%d", len(blanks)+30, len(blanks)+43)
	if got := found(verifyText(t, blanks+long.edit(30, `:120`, ":1").edit(43, `:120`, ":1").String(), Options{})); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRuinedLedgerGivesASmallReport(t *testing.T) {
	if r := verifyText(t, strings.Repeat("x\n", 5000), Options{}); r.ViolationCount != 5000 || len(r.Violations) != maxListed {
		t.Errorf("%d counted, %d listed", r.ViolationCount, len(r.Violations))
	}
}

func TestNoVerdictWithoutTheWholeFile(t *testing.T) {
	broken := errors.New("broken disk")
	in := io.MultiReader(strings.NewReader(newLedger(2).String()), iotest.ErrReader(broken))
	if _, err := verifyStream(t.Context(), in, Options{}); !errors.Is(err, broken) {
		t.Errorf("read error: %v", err)
	}
	if _, err := verifyStream(t.Context(), bytes.NewReader(make([]byte, maxLine+1)), Options{}); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("line past the limit: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := verifyStream(ctx, strings.NewReader(newLedger(2).String()), Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
}

func TestBundles(t *testing.T) {
	base := newLedger(4)
	manifest := fmt.Sprintf(`{"ledger_sha256":"%x", "ledger_size_bytes":%d, "entry_count":4, "chain_head_hash":null}`,
		sha256.Sum256([]byte(base.String())), len(base.String()))
	key := fmt.Sprintf(`{"public_key":"%s"}`, publicOf(1))
	for name, c := range map[string]struct {
		ledger, manifest, key string
		want                  string
	}{
		"sound":       {base.String(), input.Mark + manifest, key, ""},
		"CRLF":        {strings.ReplaceAll(base.String(), "\n", "\r\n"), manifest, key, ""},
		"cut":         {base[:3].String(), manifest, key, "ledger_sha256"},
		"re-signed":   {ledger{}.grow(4, 2, nil).String(), manifest, key, "ledger_sha256"},
		"other key":   {base.String(), manifest, fmt.Sprintf(`{"public_key":"%s"}`, publicOf(2)), "public_key"},
		"other count": {base.String(), strings.Replace(manifest, ":4,", ":6,", 1), key, "entry_count"},
		"other head":  {base.String(), strings.Replace(manifest, "null", fmt.Sprintf(`"%x"`, *base[:2].head()), 1), key, "chain_head_hash"},
		"no claims":   {base.String(), "{}", key, "has no ledger_sha256"},
		"no manifest": {base.String(), "", key, "manifest.json is missing"},
		"no key":      {base.String(), manifest, "", "public_key.json is missing"},
	} {
		dir := t.TempDir()
		for file, text := range map[string]string{"ledger.gef": c.ledger, "manifest.json": c.manifest, "public_key.json": c.key} {
			if text != "" {
				save(t, filepath.Join(dir, file), text)
			}
		}
		r := must(Verify(t.Context(), dir, Options{Filter: Filter{Start: 1, End: 2}}))
		if r.Valid != (c.want == "") || !r.Valid && !strings.Contains(r.Violations[0].Detail, c.want) {
			t.Errorf("%s: violations %v, want %q", name, r.Violations, c.want)
		}
	}
	renamed := filepath.Join(t.TempDir(), "case.gcbundle")
	storetest.Check(t, os.Mkdir(renamed, 0o700))
	save(t, filepath.Join(renamed, "ledger.jsonl"), base[:3].String())
	if _, err := Verify(t.Context(), renamed, Options{}); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("a bundle passed for a writer's directory: %v", err)
	}
}

// FuzzVerify requires that whatever passes under a known key has the signed
// records of the one ledger that the key ever signed.
func FuzzVerify(f *testing.F) {
	base := ledger{}.grow(3, 1, members{"payload": members{"é": []any{1.5, "\n", nil}}})
	f.Add(base.String())
	f.Add(input.Mark + strings.Join(base, "\r\n\n"))
	f.Add(base.edit(2, "{", `{"session_id":"s","iv":NaN,`).String())
	f.Fuzz(func(t *testing.T, text string) {
		r := verifyText(t, text, Options{Keys: []keys.Public{publicOf(1)}})
		if r.Valid != (len(r.Violations) == 0) || r.Verified > uint64(len(base)) {
			t.Fatalf("%+v", r)
		}
		if !r.Valid {
			return
		}
		got := ledger(slices.DeleteFunc(strings.Split(strings.TrimPrefix(text, input.Mark), "\n"),
			func(line string) bool { return strings.Trim(line, whiteSpace) == "" }))
		for n := 1; n <= len(got); n++ {
			if *got[:n].head() != *base[:n].head() {
				t.Fatalf("an altered record passed: %s", got[n-1])
			}
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	text := newLedger(10_000).String()
	for b.Loop() {
		if !verifyText(b, text, Options{}).Valid {
			b.Fatal("invalid")
		}
	}
}
