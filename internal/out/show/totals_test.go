package show

import (
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/trail"
)

func TestANarrowListKeepsWhatTellsSessionsApart(t *testing.T) {
	sessions := []*trail.Session{
		{ID: "a", Shard: "sessions", Source: "claude", Title: "Mend the page", Counts: trail.Counts{Entries: 3, Actions: 1}},
		{ID: "b", Shard: "sessions", Source: "codex", Counts: trail.Counts{Entries: 2, Actions: 1, Denied: 1}},
	}
	var out strings.Builder
	if err := Sessions(&out, false, sessions, true); err != nil {
		t.Fatal(err)
	}
	const want = "SESSION SOURCE STARTED DURATION STATE ENTRIES ACTIONS DENIED TITLE a claude - 0s open 3 1 0 Mend the page b codex - 0s open 2 1 1 -"
	if got := strings.Join(strings.Fields(out.String()), " "); got != want {
		t.Errorf("got:\n%s", &out)
	}
}
