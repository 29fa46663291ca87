package jsonx

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gowebpki/jcs"
)

func addSeeds(f *testing.F) {
	for _, seed := range []string{
		``, ` `, `1 2`, `nul`, `{"a":1,}`, `{"a" 1}`, `{"a":1`, `{"a":1} x`, `{1:2}`, `[1]`, `{}`, "\"\xff\"", "\ufeff{}",
		` { "b" : [ 1.0 , -0, 1e400, 9007199254740993 ] ,` + "\r\n" + `"a":"x y", "\u0061":null, "A":{} } `,
		`{"\ud800":"\udc00 \/ \u00e9 <"}`, `{"":""}`,
	} {
		f.Add([]byte(seed))
	}
}

// encoding/json is the reference for what is JSON and what is white space.
func FuzzCompact(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, value []byte) {
		got, err := Compact([]byte("kept"), value)
		want := bytes.NewBufferString("kept")
		if errors.Is(err, ErrTooDeep) {
			return
		}
		valid := utf8.Valid(value) && json.Compact(want, value) == nil
		if (err == nil) != valid || !bytes.Equal(got, want.Bytes()) {
			t.Fatalf("%q: got %q, %v; want %q", value, got, err, want)
		}
	})
}

func FuzzMembers(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, object []byte) {
		if !utf8.Valid(object) {
			return
		}
		var want map[string]json.RawMessage
		valid := json.Unmarshal(object, &want) == nil && want != nil
		got, input := map[string]json.RawMessage{}, slices.Clone(object)
		err := Members(input, func(name, value []byte) { got[string(name)] = value })
		if (err == nil) != valid || valid && !reflect.DeepEqual(got, want) || !bytes.Equal(input, object) {
			t.Fatalf("%q: got %s, %v; want %s", object, got, err, want)
		}
		if found := Member(object, "a"); valid && !bytes.Equal(found, want["a"]) || !valid && found != nil {
			t.Fatalf("%q: member a is %s", object, found)
		}
	})
}

func FuzzTexts(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, value []byte) {
		var got, want []string
		for text := range Texts(value) {
			got = append(got, string(text))
		}
		if !utf8.Valid(value) || !json.Valid(value) {
			return
		}
		tokens := json.NewDecoder(bytes.NewReader(value))
		tokens.UseNumber()
		for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
			if v := reflect.ValueOf(token); v.Kind() == reflect.String {
				want = append(want, v.String())
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%q: got %q, want %q", value, got, want)
		}
	})
}

func FuzzQuote(f *testing.F) {
	f.Add("\x00\b\t\n\f\r\x1f\x7f\"\\/<>&é\u2028\u2029😂")
	f.Add("\xff")
	f.Fuzz(func(t *testing.T, text string) {
		quoted, repaired := Quote(nil, text), string([]rune(text))
		canonical, err := jcs.Transform(quoted)
		if back, ok := String(quoted); err != nil || !bytes.Equal(quoted, canonical) || !ok || back != repaired {
			t.Fatalf("%q is quoted as %s; jcs gives %s, %v", text, quoted, canonical, err)
		}
	})
}

func TestDepthCountsOnlyOpenContainers(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat(`[`, depth) + strings.Repeat(`]`, depth) }
	for value, want := range map[string]error{
		nested(MaxDepth):                               nil,
		nested(MaxDepth + 1):                           ErrTooDeep,
		`{"a\\":` + nested(MaxDepth) + `}`:             ErrTooDeep,
		`"\"` + nested(2*MaxDepth) + `"`:               nil,
		`[` + strings.Repeat(`[],`, 2*MaxDepth) + `1]`: nil,
	} {
		if _, err := Compact(nil, []byte(value)); !errors.Is(err, want) {
			t.Errorf("%.20s… of %d bytes: got %v, want %v", value, len(value), err, want)
		}
	}
}

func TestSyntaxErrorNamesTheByte(t *testing.T) {
	if _, err := Compact([]byte("kept"), []byte(`{"a":x}`)); err == nil || !strings.Contains(err.Error(), "at byte 6") {
		t.Errorf("got %v", err)
	}
}

func TestAppendingToAValueLeavesItsObjectAlone(t *testing.T) {
	object := []byte(`{"a":1,"b":2}`)
	if grown := append(Member(object, "a"), '0'); string(grown) != "10" || string(object) != `{"a":1,"b":2}` {
		t.Errorf("got %s in %s", grown, object)
	}
}
