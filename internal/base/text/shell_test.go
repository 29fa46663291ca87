package text

import "testing"

func TestShell(t *testing.T) {
	for text, want := range map[string]string{
		"../data/a_1": "../data/a_1", "": "''", "my data": "'my data'", "a$(b)c": "'a$(b)c'", "it's": `'it'\''s'`,
	} {
		if got := Shell(text); got != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
}
