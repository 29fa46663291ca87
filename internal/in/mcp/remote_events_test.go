package mcp

import (
	"slices"
	"strings"
	"testing"
)

// A stream of events gives the same messages with any of the three line ends, and one
// that is cut gives only messages that the whole would have given.
func FuzzEvents(f *testing.F) {
	f.Add(": ping\nid: 1\ndata: {\"a\":\ndata:1}\n\nevent: other\ndata: x\n\nretry: 5\ndata\n\ndata: last\n\n", uint(30))
	messages := func(stream string) (got []string) {
		new(events).read(strings.NewReader(stream), func(data []byte) bool {
			got = append(got, string(data))
			return true
		})
		return got
	}
	f.Fuzz(func(t *testing.T, stream string, cut uint) {
		stream = strings.ReplaceAll(stream, "\r", "")
		want := messages(stream)
		for _, end := range []string{"\n", "\r\n", "\r"} {
			sent := strings.ReplaceAll(stream, "\n", end)
			if got := messages(sent); !slices.Equal(got, want) {
				t.Errorf("with %q it gives %q, want %q", end, got, want)
			}
			if got := messages(sent[:cut%uint(len(sent)+1)]); len(got) > len(want) || !slices.Equal(got, want[:len(got)]) {
				t.Errorf("with %q and cut, it gives %q of %q", end, got, want)
			}
		}
	})
}
