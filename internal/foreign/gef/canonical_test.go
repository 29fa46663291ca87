package gef

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/gowebpki/jcs"

	"github.com/dsmlog/dsm/internal/base/canon"
)

func canonical(dialect Dialect, text []byte) ([]byte, error) {
	return (&canon.Encoder{Style: dialect.style(), MaxDepth: 10_000}).Append(nil, text)
}

func agreeWithJCS(t *testing.T, text []byte) {
	t.Helper()
	got, err := canonical(Spec, text)
	want, jcsErr := jcs.Transform(text)
	if acceptable := jcsErr == nil && json.Valid(text); acceptable != (err == nil) || acceptable && !bytes.Equal(got, want) {
		t.Fatalf("%q gives %q (%v); jcs gives %q (%v)", text, got, err, want, jcsErr)
	}
}

func FuzzCanonical(f *testing.F) {
	for _, seed := range []string{
		`{"b":[1.0,-0,-0.0,1e-07,1e+16,1e21,9007199254740993,1e-400],"a":{"z":null,"":true}}`,
		`{"\ue000":1,"\ud83d\ude00":2,"\uffff":3,"é":"\u00e9\/\u2028\u007f\u001f\b","\n":0,"\"":0,"#":0}`,
		`{"a":1,"\u0061":2}`, `["\ud800"]`, `"\udc00\ud800"`, "\"\xff\"", `[1e400]`, `[01]`, `[1,]`, `{"a":1,}`,
		`{} x`, ` [ ] `, `NaN`, `"\`, "", "[\x00]", `[1.]`, `-`, `tru`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		agreeWithJCS(t, text)
		once, err := canonical(Release08, text)
		if err != nil {
			if _, specErr := canonical(Spec, text); specErr == nil {
				t.Fatalf("only Spec takes %q: %v", text, err)
			}
			return
		}
		if twice, err := canonical(Release08, once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%q gives %q and then %q (%v)", text, once, twice, err)
		}
	})
}

func TestNumbersAgreeWithJCS(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		for _, f := range []float64{math.Float64frombits(random.Uint64()), random.Float64() * math.Pow10(random.IntN(40)-12)} {
			agreeWithJCS(t, strconv.AppendFloat(nil, f, 'g', -1, 64))
		}
	}
}

func TestRelease08Spelling(t *testing.T) {
	got, err := canonical(Release08, []byte(`{"\ud83d\ude00":[1.00,-0.0,-0,1e-7,0.0001,1E16,1e15,9007199254740993,NaN],"\ue000":"\u00e9"}`))
	want := "{\"\ue000\":\"é\",\"😀\":[1.0,-0.0,0,1e-07,0.0001,1e+16,1000000000000000.0,9007199254740993,NaN]}"
	if err != nil || string(got) != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
}

func TestNestingLimit(t *testing.T) {
	for depth, valid := range map[int]bool{1000: true, 1001: false} {
		payload := json.RawMessage(strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth))
		if r := verifyText(t, ledger{}.grow(1, 1, members{"payload": payload}).String(), Options{}); r.Valid != valid {
			t.Errorf("depth %d: %v", depth, r.Violations)
		}
	}
}
