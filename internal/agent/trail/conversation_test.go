package trail

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

func outlined(t *testing.T, events []store.Event) (*store.Store, *Conversation) {
	s := storetest.InMemory(t)
	for some := range slices.Chunk(events, 500) {
		_, err := s.Append(shard, some...)
		storetest.Check(t, err)
	}
	var o Outline
	for record, err := range s.Log(shard, chain.Query{}) {
		storetest.Check(t, errors.Join(err, o.Add(record)))
	}
	return s, o.Conversation(s)
}

func played(t *testing.T, c *Conversation) (steps []Step) {
	storetest.Check(t, c.Play(t.Context(), func(s Step) error {
		steps = append(steps, s)
		return nil
	}))
	return steps
}

func TestOrderAndNesting(t *testing.T) {
	// An entry is its name, session, second and metadata. A dot marks each level.
	for name, c := range map[string]struct{ entries, want string }{
		"a clock that went back moves nothing": {`a s 5 {}; b s 1 {}; c t 0 {}; d s 3 {}`, "a b c d"},
		"late entries find their places": {
			`a s 1 {}; x t 2 {}; c s 5 {}; d s 6 {"late":true}; b s 3 {"late":true}; o s 0 {"late":true}`, "o a b x c d",
		},
		"by when it was asked":        {`a s 1 {}; c s 5 {}; b s 9 {"late":true,"asked_at":"2026-03-01T00:00:02Z"}`, "a b c"},
		"imports stay together":       {`x t 9 {}; b s 2 {"late":true}; d u 1 {"late":true}; a s 0 {"late":true}; y t 9 {"late":false}`, "x a b d y"},
		"children come first":         {`c s 1 {"parent":"b"}; x s 2 {}; b s 3 {"node":"b","parent":"a"}; d s 4 {"parent":"a"}; a s 5 {"node":"a"}`, "x a .b ..c .d"},
		"a parent of another session": {`a s 1 {"node":"a"}; b t 2 {"parent":"a"}; c s 3 {"parent":"gone"}; d s 4 {"parent":7}`, "a b c d"},
		"rings": {
			`a s 1 {"node":"a","parent":"b"}; b s 2 {"node":"b","parent":"a"}; c s 3 {"node":"c","parent":"c"}; d s 4 {"parent":"b"}`, "a .b ..d c",
		},
		"the first of a name": {`a s 1 {"node":"n"}; b s 2 {"node":"n"}; c s 3 {"parent":"n"}`, "a .c b"},
	} {
		var events []store.Event
		for entry := range strings.SplitSeq(c.entries, ";") {
			f := strings.Fields(entry)
			second, _ := strconv.Atoi(f[2])
			events = append(events, store.Event{Type: f[0], SessionID: f[1], Time: epoch.Add(time.Duration(second) * time.Second), Body: objects.Body{Metadata: []byte(f[3])}})
		}
		_, conversation := outlined(t, events)
		var got []string
		for _, s := range played(t, conversation) {
			got = append(got, strings.Repeat(".", s.Depth)+s.Entry.Type)
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// The trail is several windows long, and its steps are as far from their entries as can be.
func TestEveryEntryIsPlayedOnceAndWindowsAgree(t *testing.T) {
	const size = 3000
	random := rand.New(rand.NewPCG(15, 15))
	events, padding := make([]store.Event, size), []byte(`"`+strings.Repeat("x", 6000)+`"`)
	for i := range events {
		e := store.Event{Type: []string{shape.TypeIntent, shape.TypeResult, shape.TypeFileChange, shape.TypeModelCall}[random.IntN(4)]}
		e.SessionID, e.Time, e.Content = fmt.Sprint("s", random.IntN(2)), epoch.Add(time.Duration(random.IntN(size))*time.Second), padding
		e.Metadata = fmt.Appendf(nil, `{"late":%t,"node":"%d","parent":"%d"}`, random.IntN(3) == 0, i, random.IntN(size))
		if back := i % 500; back > 0 {
			e.Links, e.LinksBack = make([]objects.ID, 1), []int{1 + random.IntN(back)}
		}
		events[i] = e
	}
	_, c := outlined(t, events)
	steps, seen := played(t, c), map[uint64]int{}
	var above []*objects.Record
	for _, s := range steps {
		for _, r := range slices.Concat(s.Results, s.Changes) {
			if seen[r.Seq]++; r.Links[0] != s.Entry.ID || s.Entry.Type != shape.TypeIntent {
				t.Fatalf("entry %d is under entry %d", r.Seq, s.Entry.Seq)
			}
		}
		if seen[s.Entry.Seq]++; s.Depth > 0 && (above[s.Depth-1].ID != s.Parent || shape.NodeOf(above[s.Depth-1]) != shape.ParentOf(s.Entry)) {
			t.Fatalf("entry %d does not follow its parent", s.Entry.Seq)
		}
		above = append(above[:s.Depth], s.Entry)
	}
	for seq := range uint64(size) {
		if seen[seq] != 1 {
			t.Fatalf("entry %d was played %d times", seq, seen[seq])
		}
	}
	for _, from := range []int{0, 777, c.Len() - 3, c.Len() + 1} {
		window, err := c.Window(t.Context(), from, 20)
		storetest.Check(t, err)
		same := func(a, b Step) bool {
			return string(a.AppendJSON(nil)) == string(b.AppendJSON(nil)) && a.Depth == b.Depth
		}
		if !slices.EqualFunc(window, steps[min(from, len(steps)):min(from+20, len(steps))], same) {
			t.Errorf("the window at %d is not what was played", from)
		}
	}
}

func TestAConversationShowsOnlyWhatWasOutlined(t *testing.T) {
	s, c := outlined(t, []store.Event{{Type: "a"}, {Type: "b"}})
	_, err := upkeep.UpdateRef(t.Context(), s, shard, shard+"~1", upkeep.Truncation{Allow: true, Reason: "test"})
	storetest.Check(t, err)
	for _, change := range []string{"cut", "replaced"} {
		if _, err := c.Window(t.Context(), 1, 1); !errors.Is(err, ErrChanged) {
			t.Errorf("an entry that was %s gives %v", change, err)
		}
		_, err = s.Append(shard, store.Event{Type: "other"})
		storetest.Check(t, err)
	}
}
