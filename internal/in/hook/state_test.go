package hook

import (
	"encoding/json"
	"testing"
)

// The file is overwritten in place, so the end of a longer state may follow the new one.
func FuzzState(f *testing.F) {
	f.Add([]byte(`{"session":"s","cursors":{"a":{},"b":null},"replies":{"a":null},"paused":{"c":{"held":true}},"sightings":[null,{}]}`), []byte(`"x"]}`))
	f.Fuzz(func(t *testing.T, text, rest []byte) {
		s := parseState(text)
		if s == nil {
			return
		}
		for path, at := range s.Cursors {
			for _, open := range at.Open {
				if !s.awaits(path, open.ID) {
					t.Fatalf("%s does not await %q", text, open.ID)
				}
			}
		}
		saved, err := json.Marshal(s)
		if err != nil {
			return // a time that Go reads and does not write; the state is then not saved
		}
		if again, _ := json.Marshal(parseState(append(saved[:len(saved):len(saved)], rest...))); string(again) != string(saved) {
			t.Fatalf("%s is read back as %s", saved, again)
		}
	})
}
