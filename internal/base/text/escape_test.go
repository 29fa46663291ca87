package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ in, line, text string }{
		{"plain é 日本 🙂 \ufffd", "plain é 日本 🙂 \ufffd", "plain é 日本 🙂 \ufffd"},
		{"a\nb\tc\r", `a\nb\tc\r`, "a\nb\tc\\r"},
		{"\x1b[2J\x7f\u009b", `\u001b[2J\u007f\u009b`, `\u001b[2J\u007f\u009b`},
		{"pay \u202e01$", `pay \u202e01$`, `pay \u202e01$`},
		{"\x9b\xff\xe6\x97", `\x9b\xff\xe6\x97`, `\x9b\xff\xe6\x97`},
	} {
		if got := Line(c.in); got != c.line {
			t.Errorf("Line(%q) = %q, want %q", c.in, got, c.line)
		}
		if got := Text(c.in); got != c.text {
			t.Errorf("Text(%q) = %q, want %q", c.in, got, c.text)
		}
	}
}

func TestEscapesExactlyTheControlsOfUnicode(t *testing.T) {
	for r := range rune(0x10000) {
		want := unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
		if got := Line(string(r)) != string(r); got != want {
			t.Errorf("U+%04X escaped = %v, want %v", r, got, want)
		}
	}
}

func TestJSONKeepsItsValue(t *testing.T) {
	const value = "a\x7f\u0085\u202e\u2066z"
	var got string
	if err := json.Unmarshal([]byte(Text(`"`+value+"\"\n")), &got); err != nil || got != value {
		t.Errorf("got %q, %v; want %q", got, err, value)
	}
}

func TestMarkdown(t *testing.T) {
	got := Markdown("[a](b) <i>|`c`\n# d")
	if want := "\\[a\\](b) \\<i\\>\\|\\`c\\`\\\\n\\# d"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzWriterMatchesTextHoweverSplit(f *testing.F) {
	for size := range uint8(5) {
		f.Add("日本\u202e🙂\x1b\xf0\x9f\n\xe2\x80", size)
	}
	f.Fuzz(func(t *testing.T, in string, size uint8) {
		var out strings.Builder
		w := NewWriter(&out)
		for rest := in; rest != ""; {
			n := min(len(rest), int(size)+1)
			if _, err := w.Write([]byte(rest[:n])); err != nil {
				t.Fatal(err)
			}
			rest = rest[n:]
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		if got := out.String(); got != Text(in) || !utf8.ValidString(got) {
			t.Errorf("got %q, want %q", got, Text(in))
		}
	})
}
