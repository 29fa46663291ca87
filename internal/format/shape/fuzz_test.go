package shape

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/dsmlog/dsm/objects"
)

// A change is stored as JSON that reads back the same, whatever bytes its paths have.
func FuzzFileChange(f *testing.F) {
	f.Add("a.go", "", "@@ -1 +1 @@\n-\"\\\n+\u2028\n", true, true)
	f.Add(`"quoted"`, "caf\xe9", "", false, false)
	f.Fuzz(func(t *testing.T, path, from, diff string, existed, reported bool) {
		if path == "" || !utf8.ValidString(diff) {
			return
		}
		want := FileChange{Path: path, From: from, Diff: diff, Reported: reported, Before: FileVersion{Exists: existed}, After: FileVersion{Exists: true, Sum: "00", Mode: ModeFile}}
		r := new(objects.Record)
		r.Type, r.Content = TypeFileChange, want.Content()
		if got, ok := ParseFileChange(r); !ok || got != want || !json.Valid(r.Content) {
			t.Errorf("%s reads back as %+v", r.Content, got)
		}
	})
}

// Whatever is read of a model call has no count below 0, and is stored as it was read.
func FuzzModelCall(f *testing.F) {
	f.Add([]byte(`{"model":"m","text":"a\nb","usage":{"input_tokens":12,"output_tokens":0,"cache_read_tokens":-1,"cache_write_tokens":1e3}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if !json.Valid(content) || !utf8.Valid(content) {
			return
		}
		call := ParseModelCall(content)
		for _, count := range call.Usage.Counts() {
			if *count != nil && **count < 0 {
				t.Errorf("a count is %d", **count)
			}
		}
		if stored := call.Content(); !json.Valid(stored) || string(ParseModelCall(stored).Content()) != string(stored) {
			t.Errorf("%s reads back as %s", stored, ParseModelCall(stored).Content())
		}
	})
}
