package seal

import "testing"

func TestAReasonMustNotRevealTheText(t *testing.T) {
	for _, c := range []struct {
		reason, text string
		want         bool
	}{
		{"request from c77@example.com", "c77@example.com", true},
		{"request from <C77@Example.com>.", "c77@example.com", true},
		{"41112 and 4111", "4111", true},
		{"key sk-live-abc", "sk-live-", true},
		{"x0123456789abcdefx", "0123456789abcdef", true},
		{"山田太郎からの依頼", "山田太郎", true},
		{"ticket 941112", "4111", false},
		{"discarded cards", "card", false},
		{"asked by Bob", "Bob", false},
		{"retention", "", false},
	} {
		if got := reveals(c.reason, c.text); got != c.want {
			t.Errorf("reveals(%q, %q) = %v", c.reason, c.text, got)
		}
	}
}
