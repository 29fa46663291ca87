package input

import (
	"strings"
	"testing"
)

// An age never wraps round: it is not negative, and ten times the number is no shorter.
func FuzzAge(f *testing.F) {
	for _, seed := range []string{"90d", " 18 Months", "29y", "922337203s", "0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		age, err := Age(text)
		if err != nil {
			return
		}
		text = strings.TrimSpace(text)
		unit := strings.TrimLeft(text, "0123456789")
		if longer, err := Age(strings.TrimSuffix(text, unit) + "0" + unit); age < 0 || err == nil && longer < age {
			t.Errorf("it is %s, and ten times that %s", age, longer)
		}
	})
}
