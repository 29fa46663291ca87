package rule

import (
	"bytes"
	"encoding/json"
	"testing"
)

// A policy means the same once it has been stored, and with a comment in its file.
func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"agents":["*"],"allowed_actions":[],"rate_limit":{"calls":5,"seconds":60}, /* why */
		"rules":[{"effect":"deny","command":"rm -rf *","reason":"no"},{"effect":"ask","action":["pay"],"args":{"sum":{"above":1e2},"to":"x*"}},]}`))
	f.Add([]byte(`{"engine":"inkog","rules":{"deny":["a"],"limits":{"max_actions_per_session":0}}}`))
	f.Add([]byte(`{"engine":"opa","rules":{"allow_actions":["a"],"allow_shards":["s"]}}`))
	stored := func(t *testing.T, p Policy) []byte {
		text, err := json.Marshal(p)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := Parse(text)
		if err != nil {
			return
		}
		want := stored(t, file.Policy)
		var read Policy
		if err := json.Unmarshal(want, &read); err != nil || read.checkValues() != nil || !bytes.Equal(stored(t, read), want) {
			t.Errorf("%s reads back as %s, %v", want, stored(t, read), err)
		}
		if commented, err := Parse(append(bytes.Clone(text), "\n// why"...)); err != nil || !bytes.Equal(stored(t, commented.Policy), want) {
			t.Errorf("with a comment it is %+v, %v", commented, err)
		}
	})
}
