package canon

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

const sample = `{"😀": 1, "～": [3.00, 1E-7, -0, -0.0, 1e15, 1e16, 0.0001, 0.00001, 9007199254740993, 1e-400],
	"b": {"z": null, "\u0061": true, "": {}}, "a": "\u00E9é\/<\u007f\u0000\b\t\"\\\ud83c\udf31\u2028"}`

func TestStyles(t *testing.T) {
	const numbers = `[3.0,1e-07,0,-0.0,1000000000000000.0,1e+16,0.0001,1e-05,9007199254740993,0.0]`
	unicode := `{"a":"éé/<` + "\x7f" + `\u0000\b\t\"\\🌱` + "\u2028" + `","b":{"":{},"a":true,"z":null},"～":` + numbers + `,"😀":1}`
	for style, want := range map[Style]string{
		ASCII: `{"a":"\u00e9\u00e9/<\u007f\u0000\b\t\"\\\ud83c\udf31\u2028","b":{"":{},"a":true,"z":null},"\uff5e":` +
			numbers + `,"\ud83d\ude00":1}`,
		UTF8:   unicode,
		Spaced: strings.NewReplacer(",", ", ", ":", ": ").Replace(unicode),
	} {
		if got, err := style.Append([]byte("x"), []byte(sample)); err != nil || string(got) != "x"+want {
			t.Errorf("style %d:\n got %s, %v\nwant x%s", style, got, err, want)
		}
	}
}

func TestRefusesAmbiguousInput(t *testing.T) {
	for _, input := range []string{
		`{"a":1,"\u0061":2}`, `[{"b":1,"a":2,"b":3}]`, "\"\xff\"", `"\ud83c"`, `"\udf31\ud83c"`, `1e400`,
		`NaN`, `01`, `[1,]`, `{"a":1,}`, `{} x`, "\"\n\"", `"\x"`, "{}\x00",
	} {
		if got, err := ASCII.Append(nil, []byte(input)); err == nil || errors.Is(err, ErrTruncated) {
			t.Errorf("%q gave %s, %v", input, got, err)
		}
	}
	if _, err := ASCII.Append(nil, bytes.Repeat([]byte("["), maxDepth+1)); !errors.Is(err, ErrTooDeep) {
		t.Errorf("deep nesting gave %v", err)
	}
}

func TestEveryPrefixIsTruncated(t *testing.T) {
	for n := range len(sample) {
		if _, err := ASCII.Append(nil, []byte(sample[:n])); !errors.Is(err, ErrTruncated) {
			t.Errorf("%q gave %v", sample[:n], err)
		}
	}
}

func TestMembers(t *testing.T) {
	for keep, want := range map[bool]string{false: `[{a {"10":1,"2":0}} {é "\u00e9"}]`, true: `[{a {"2":0,"10":1}} {é "\u00e9"}]`} {
		e := Encoder{KeepNumberOrder: keep}
		members, err := e.Members([]byte(`{"\u00e9":"é", "a":{"2":0,"10":1}}`))
		if got := fmt.Sprintf("%s", members); err != nil || got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
		if _, err := e.Members([]byte(`[{"a":1}]`)); err == nil {
			t.Error("an array has members")
		}
	}
}

func TestMarshalIndent(t *testing.T) {
	got, err := MarshalIndent(map[string]any{"b": []any{Float(1), 1, "<é>"}, "a": []int{}})
	want := "{\n  \"a\": [],\n  \"b\": [\n    1.0,\n    1,\n    \"<\\u00e9>\"\n  ]\n}"
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := ASCII.Marshal(Float(math.NaN())); err == nil {
		t.Error("NaN was spelled")
	}
}

func TestHashVectors(t *testing.T) {
	data, err := os.ReadFile(testenv.Conformance(t, "daryl", "hash_vectors_v1.json"))
	if err != nil {
		t.Fatal(err)
	}
	var vectors []struct {
		Name  string
		Input json.RawMessage
		Hash  string `json:"expected_hash"`
	}
	if err := json.Unmarshal(data, &vectors); err != nil || len(vectors) == 0 {
		t.Fatalf("%d vectors, %v", len(vectors), err)
	}
	for _, v := range vectors {
		text, err := ASCII.Append(nil, v.Input)
		if got := fmt.Sprintf("v1:%x", sha256.Sum256(text)); err != nil || got != v.Hash {
			t.Errorf("%s: %s hashes to %s, %v", v.Name, text, got, err)
		}
	}
}

// FuzzAppend holds the parser to jsontext's idea of valid JSON, and the output
// to the input's value.
func FuzzAppend(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(`"a long plain run \u00e9 and \" more"`))
	f.Fuzz(func(t *testing.T, input []byte) {
		var want any
		valid := jsontext.Value(input).IsValid()
		if valid && json.Unmarshal(input, &want) != nil {
			return // a number beyond float64
		}
		for _, style := range []Style{ASCII, UTF8, Spaced} {
			text, err := style.Append(nil, input)
			if (err == nil) != valid && !errors.Is(err, ErrTooDeep) {
				t.Fatalf("valid is %v, but got %v", valid, err)
			}
			if err != nil {
				return
			}
			var got any
			if err := json.Unmarshal(text, &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s has another value: %v", text, err)
			}
			if again, _ := style.Append(nil, text); !bytes.Equal(again, text) {
				t.Fatalf("%s is respelled as %s", text, again)
			}
			if s, ok := want.(string); ok && string(Unquote(text)) != s {
				t.Fatalf("%s unquotes to %q", text, Unquote(text))
			}
		}
	})
}
