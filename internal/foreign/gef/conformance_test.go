package gef

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
)

func readJSON[T any](t *testing.T, elem ...string) (value T) {
	t.Helper()
	storetest.Check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(elem...))), &value))
	return value
}

type fixture struct {
	File, What, Right string
	FirstBadLine      *int64 `json:"first_bad_line"`
	GuardClaw         struct{ Valid bool }
}

func fixtures(t *testing.T) (dir string, cases []fixture) {
	t.Helper()
	dir = testenv.Conformance(t, "gef")
	if cases = readJSON[[]fixture](t, dir, "cases.json"); len(cases) == 0 {
		t.Fatal("no cases")
	}
	return dir, cases
}

func TestConformanceCases(t *testing.T) {
	dir, cases := fixtures(t)
	for _, c := range cases {
		r := must(Verify(t.Context(), filepath.Join(dir, c.File), Options{}))
		if r.Valid != (c.Right == "ok") || !reflect.DeepEqual(r.FirstBadLine, c.FirstBadLine) {
			t.Errorf("%s (%s): violations %v", c.File, c.What, r.Violations)
		}
		if strings.Contains(c.What, "(warn)") && r.WarningCount == 0 {
			t.Errorf("%s (%s): no warning", c.File, c.What)
		}
		if r.Valid && c.GuardClaw.Valid {
			sameAsGolden(t, r, dir, c.File+".json")
		}
	}
	sameAsGolden(t, must(Verify(t.Context(), filepath.Join(dir, "clean", "base.jsonl"), Options{Filter: Filter{End: 3}})), dir, "range-0-3.json")
}

// sameAsGolden requires every key that GuardClaw printed, with the same value.
func sameAsGolden(t *testing.T, r *Report, dir, name string) {
	t.Helper()
	var got members
	storetest.Check(t, json.Unmarshal(must(json.Marshal(r)), &got))
	for key, want := range readJSON[map[string]members](t, dir, "golden", name)["guardclaw_verify"] {
		varies := key == "ledger" || key == "elapsed_seconds" || key == "envelopes_per_second" || key == "extension_advisory"
		if value, ok := got[key]; !ok || !varies && !reflect.DeepEqual(value, want) {
			t.Errorf("%s: %s is %v, GuardClaw has %v", name, key, value, want)
		}
	}
}

func TestConformanceAnchors(t *testing.T) {
	dir := testenv.Conformance(t, "gef")
	anchors := readJSON[struct {
		File     string
		Key      keys.Public `json:"signer_public_key"`
		Head     string      `json:"chain_head_hash"`
		FailKey  []string    `json:"fail_with_this_key"`
		FailHead []string    `json:"fail_with_this_head"`
	}](t, dir, "anchors.json")
	check := func(o Options, failing []string) {
		if r := must(Verify(t.Context(), filepath.Join(dir, anchors.File), o)); !r.Valid || len(failing) == 0 {
			t.Errorf("%s: %v", anchors.File, r.Violations)
		}
		for _, file := range failing {
			if must(Verify(t.Context(), filepath.Join(dir, file), o)).Valid {
				t.Errorf("%s passes with %+v", file, o)
			}
		}
	}
	check(Options{Keys: []keys.Public{anchors.Key}}, anchors.FailKey)
	check(Options{Head: (*[32]byte)(must(hex.DecodeString(anchors.Head)))}, anchors.FailHead)
}

func TestConformanceProofVector(t *testing.T) {
	vector := readJSON[members](t, testenv.Conformance(t, "gef", "upstream", "proof_bundle.json"))
	r := record{text: []byte(vector["envelope_json"].(string))}
	signed := newParser().parse(&r)
	if hex.EncodeToString(signed) != vector["canonical_bytes_hex"] || hex.EncodeToString(r.hash[:]) != vector["causal_hash_of_this"] ||
		!r.signer.Verify(signed, r.signature[:]) {
		t.Errorf("signed bytes %s, flaw %v", signed, r.flaw)
	}
}

func TestConformanceRFC8785(t *testing.T) {
	dir := testenv.Conformance(t, "jcs")
	inputs := must(os.ReadDir(filepath.Join(dir, "input")))
	if len(inputs) == 0 {
		t.Fatal("no vectors")
	}
	for _, input := range inputs {
		got, err := canonical(Spec, must(os.ReadFile(filepath.Join(dir, "input", input.Name()))))
		if want := must(os.ReadFile(filepath.Join(dir, "output", input.Name()))); err != nil || string(got) != string(want) {
			t.Errorf("%s: got %s (%v), want %s", input.Name(), got, err, want)
		}
	}
}
