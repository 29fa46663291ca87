package checkpoint

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const origin = "example.com/log"

func keyNumber(n byte) *keys.Private { return keys.FromSeed([32]byte{n}) }

func sample() *Checkpoint { return Sign(origin, 7, objects.Sum(nil), keyNumber(0)) }

func witnessKey(n byte) string { return WitnessKeyOf(fmt.Sprint("w", n), keyNumber(n).Public()) }

func cosigned(c *Checkpoint, witnesses ...byte) *Checkpoint {
	for _, n := range witnesses {
		c = c.With(c.Cosign(fmt.Sprint("w", n), keyNumber(n), time.Unix(1000, 0)))
	}
	return c
}

func TestTheNoteLibraryOpensOurNotes(t *testing.T) {
	log, err := note.NewVerifier(LogKey{Origin: origin, Public: keyNumber(0).Public()}.String())
	if err != nil {
		t.Fatal(err)
	}
	witness, err := formats.NewVerifierForCosignatureV1(witnessKey(1))
	if err != nil {
		t.Fatal(err)
	}
	n, err := note.Open(cosigned(sample(), 1).Note(), note.VerifierList(log, witness))
	if want := origin + "\n7\n47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=\n"; err != nil || len(n.Sigs) != 2 || n.Text != want {
		t.Errorf("%+v, %v", n, err)
	}
}

func TestAPostQuantumWitnessCounts(t *testing.T) {
	private, vkey, err := formats.GenerateMLDSAKey("pq")
	if err != nil {
		t.Fatal(err)
	}
	signer, err := formats.NewSignerForCosignatureV1(private)
	if err != nil {
		t.Fatal(err)
	}
	signed, err := note.Sign(&note.Note{Text: sample().Text}, signer)
	if err != nil {
		t.Fatal(err)
	}
	c, parseErr := Parse(signed)
	policy, err := ParsePolicy([]byte("witness pq " + vkey + "\nquorum pq"))
	if parseErr != nil || err != nil {
		t.Fatal(parseErr, err)
	}
	if _, quorum, err := policy.Judge(c); !quorum {
		t.Errorf("no quorum: %v", err)
	}
}

func TestParseRefusesOtherSpellings(t *testing.T) {
	signed := string(sample().Note())
	for _, change := range [][2]string{{"\n7\n", "\n07\n"}, {"\n7\n", "\n+7\n"}, {"\n7\n", "\n"}, {"uFU=", "uFV="}, {"uFU=", ""}, {"\n\n", "\n"}} {
		if _, err := Parse([]byte(strings.Replace(signed, change[0], change[1], 1))); err == nil {
			t.Errorf("%q passed for %q", change[1], change[0])
		}
	}
	saved := "\ufeff\r\n" + strings.ReplaceAll(signed, "\n", " \r\n") + "\r\n"
	if c, err := ParseSaved([]byte(saved)); err != nil || !c.SignedBy(keyNumber(0).Public()) || c.SignedBy(keyNumber(1).Public()) {
		t.Errorf("after an editor: %v", err)
	}
}

func threeWitnesses(rest string) []byte {
	return fmt.Appendf(nil, "# ours\nwitness a %s\nwitness b %s http://b.example/\nwitness c %s\n%s", witnessKey(1), witnessKey(2), witnessKey(3), rest)
}

func TestQuorum(t *testing.T) {
	const nested = "group bc any b c\ngroup g all a bc\nquorum g"
	for _, c := range []struct {
		rule    string
		signers []byte
		met     bool
	}{
		{"quorum none", nil, true},
		{"quorum a", []byte{1}, true},
		{"quorum a", []byte{2, 3, 4}, false},
		{"group g 2 a b c\nquorum g", []byte{1, 3}, true},
		{"group g 2 a b c\nquorum g", []byte{1, 4}, false},
		{nested, []byte{1, 3}, true},
		{nested, []byte{2, 3}, false},
	} {
		policy, err := ParsePolicy(threeWitnesses(c.rule))
		if err != nil {
			t.Fatal(err)
		}
		signed := cosigned(sample(), c.signers...)
		signed.Signatures = append(signed.Signatures, signed.Signatures...) // a line given twice counts once
		if _, met, err := policy.Judge(signed); met != c.met || err != nil {
			t.Errorf("%q with %v: %v, %v", c.rule, c.signers, met, err)
		}
	}
}

func TestACosignatureOfAnotherCheckpointIsAnError(t *testing.T) {
	policy, _ := ParsePolicy(threeWitnesses("quorum a"))
	other := Sign(origin, 8, objects.Sum(nil), keyNumber(0))
	if _, met, err := policy.Judge(sample().With(cosigned(other, 1).Signatures[1])); met || err == nil {
		t.Errorf("%v, %v", met, err)
	}
}

func TestPoliciesThatAreRefused(t *testing.T) {
	for rest, want := range map[string]string{
		"":                        "no quorum line",
		"quorum a\nquorum b":      "line 6: a policy has one",
		"quorum d":                "no earlier line",
		"group g 2 a a\nquorum g": "member twice",
		"group g 0 a\nquorum g":   "from 1 to 1",
		"group g 3 a b\nquorum g": "from 1 to 2",
		"group a any b\nquorum a": "is taken",
		"qorum a":                 "cannot read",
		"witness d " + witnessKey(4) + " ftp://d.example":            "not an http",
		"witness d " + WitnessKeyOf("other", keyNumber(1).Public()):  "count twice",
		"witness d " + strings.Replace(witnessKey(4), "w4", "w5", 1): "witness",
		"log " + witnessKey(4): "not the Ed25519 or ML-DSA-44 key of a log",
	} {
		if _, err := ParsePolicy(threeWitnesses(rest)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", rest, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(cosigned(sample(), 1).Note())
	f.Fuzz(func(t *testing.T, signed []byte) {
		c, err := Parse(signed)
		if err != nil {
			return
		}
		if again, err := Parse(c.Note()); err != nil || !bytes.Equal(again.Note(), c.Note()) || !bytes.HasPrefix(signed, []byte(c.Text)) {
			t.Errorf("%q does not print back: %v", signed, err)
		}
		if c.SignedBy(keyNumber(0).Public()) && c.Text != sample().Text {
			t.Errorf("%q passes as signed", c.Text)
		}
	})
}

func FuzzParsePolicy(f *testing.F) {
	f.Add(threeWitnesses("group g 2 a b c\nquorum g\nlog " + LogKey{Origin: origin, Public: keyNumber(0).Public()}.String()))
	f.Fuzz(func(t *testing.T, text []byte) {
		if policy, err := ParsePolicy(text); err == nil {
			if _, met, _ := policy.Judge(sample()); met == policy.NeedsWitnesses() {
				t.Errorf("%q: with no cosignature, the quorum is %v", text, met)
			}
		}
	})
}

// A note is printed as it is, so it must not be able to drive a terminal.
func TestParseRefusesControlCharacters(t *testing.T) {
	for _, c := range []*Checkpoint{
		Sign("a\u009b2J", 1, objects.ID{}, keyNumber(0)),
		sample().With(sample().Cosign("w\u202e", keyNumber(1), time.Now())),
	} {
		if _, err := Parse(c.Note()); err == nil {
			t.Errorf("%q was read", c.Note())
		}
	}
}

func TestAPolicyMayListAnotherLogsMLDSAKey(t *testing.T) {
	_, other, err := formats.GenerateMLDSAKey("example.com/other")
	if err != nil {
		t.Fatal(err)
	}
	own := LogKey{Origin: origin, Public: keyNumber(0).Public()}
	policy, err := ParsePolicy([]byte("log " + other + "\nlog " + own.String() + "\nquorum none"))
	if err != nil {
		t.Fatal(err)
	}
	if found, err := policy.KeysOf(origin); err != nil || len(found) != 1 || found[0] != own.Public {
		t.Errorf("got %v, %v", found, err)
	}
	if found, err := policy.KeysOf("example.com/other"); err == nil {
		t.Errorf("a repository of that origin passes under %v", found)
	}
	if _, err := ParseLogKey(strings.Replace(other, "/other", "/miscopied", 1)); err == nil {
		t.Error("a key whose ID does not match is taken")
	}
}
