package show

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/trail"
)

func someSessions(counts trail.Counts) []*trail.Session {
	at := time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	var sessions []*trail.Session
	for _, id := range []string{"0199c3f2-7b1e-7c55-a1d0-3e5f8b2c9d47", "0199c3f2-7b1e-9999-a1d0-3e5f8b2c9d47", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"} {
		sessions = append(sessions, &trail.Session{
			ID: id, Shard: "sessions", Source: "claude-code", First: at, Last: at.Add(83 * time.Minute), Title: strings.Repeat("Mend the parser. ", 5), Counts: counts,
		})
	}
	return sessions
}

func TestSessionsFitTheTerminal(t *testing.T) {
	troubled := trail.Counts{Entries: 900, Actions: 300, Failures: 1, Denied: 2, Orphans: 3, Cancelled: 4, Paused: 5, Unknown: 6, Unverified: 1}
	for _, c := range []struct {
		counts trail.Counts
		width  int
		want   string
	}{
		{trail.Counts{Entries: 9, Actions: 3, Failures: 1}, 100, `(?m)^0199c3f2-7b1e-7 .*2026-03-01T10:00:00Z .* Mend the parser.*…\n0199c3f2-7b1e-9 .*\nf81d4fae-7dec `},
		{troubled, 100, `UNFINISHED.*\n.* UNVERIFIED +300 +1 +2 +18 +Mend the parser`},
		{troubled, 80, `UNVERIFIED +300 +1 +2 +18 +Mend`},
		{troubled, 300, `f81d4fae-7dec-11d0-a765-00a0c91e6bf6 .* 900 +300 +1 +2 +3 +4 +5 +6 +(Mend the parser. ){5}\n`},
	} {
		var out strings.Builder
		if err := (&SessionTable{W: &out, Width: c.width}).Page(someSessions(c.counts), false); err != nil || !regexp.MustCompile(c.want).MatchString(out.String()) {
			t.Errorf("in %d columns, with error %v:\n%s", c.width, err, &out)
		}
		for line := range strings.Lines(out.String()) {
			if utf8.RuneCountInString(line) > c.width+1 {
				t.Errorf("wider than %d: %s", c.width, line)
			}
		}
	}
	if got := within("退款退款退款", 7); got != "退款退…" {
		t.Errorf("wide characters are cut to %q", got)
	}
}

func TestAPipeGetsOneHeader(t *testing.T) {
	var out strings.Builder
	table := SessionTable{W: &out}
	for _, more := range []bool{true, false} {
		if err := table.Page(someSessions(trail.Counts{}), more); err != nil {
			t.Fatal(err)
		}
	}
	if got := out.String(); strings.Count(got, "SESSION") != 1 || strings.Count(got, "00a0c91e6bf6  sessions") != 2 {
		t.Error(got)
	}
}

func TestANarrowListKeepsWhatTellsSessionsApart(t *testing.T) {
	sessions := []*trail.Session{
		{ID: "a", Shard: "sessions", Source: "claude", Title: "Mend the page", Counts: trail.Counts{Entries: 3, Actions: 1}},
		{ID: "b", Shard: "sessions", Source: "codex", Counts: trail.Counts{Entries: 2, Actions: 1, Denied: 1}},
	}
	var out strings.Builder
	if err := (&SessionTable{W: &out, Width: 100}).Page(sessions, false); err != nil {
		t.Fatal(err)
	}
	const want = "SESSION SOURCE STARTED DURATION STATE ENTRIES ACTIONS DENIED TITLE a claude - 0s open 3 1 0 Mend the page b codex - 0s open 2 1 1 -"
	if got := strings.Join(strings.Fields(out.String()), " "); got != want {
		t.Errorf("got:\n%s", &out)
	}
}
