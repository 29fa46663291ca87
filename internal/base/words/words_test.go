package words

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzText requires that a text is found by each word of itself, and that any JSON
// gives a snippet of valid text on one line.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"a b", `{"a":"\ud800\\","b":"[\"\\u4e2d\"]"}`, "猫が好き\u3099 \u0301x", "ｷﾞ ﬁ İ ㍿", `"\""`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		value := []byte(text)
		if !json.Valid(value) || !utf8.Valid(value) {
			value, _ = json.Marshal(text)
		}
		plain := Plain(value)
		if got := Snippet(plain, 8, func(b []byte) float64 { return float64(b[0]) }); !utf8.ValidString(got) || strings.Contains(got, "\n") {
			t.Fatalf("snippet %q", got)
		}
		if terms, err := ParseQuery(string(plain)); err == nil {
			if hits, _ := NewCounter(terms).Count(nil, plain); len(hits) != len(terms.List) {
				t.Fatalf("%d of %d terms were found", len(hits), len(terms.List))
			}
		}
	})
}
