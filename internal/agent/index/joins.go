package index

import (
	"cmp"
	"iter"

	"github.com/dsmlog/dsm/internal/agent/trail"
)

// join says that the entries labelled with a trace's ID belong to a session, as shape.Joins tells.
type join struct{ trace, session string }

// join has the parts list each joined session under the name of the one that it belongs to.
func (h history) join() {
	homes := map[string]string{}
	for _, l := range h {
		for _, j := range l.joins { // the oldest counts
			homes[j.trace] = j.session
		}
		l.joins, l.homes = nil, homes
	}
}

func (l *loaded) home(label string) string { return cmp.Or(l.homes[label], label) }

// sessions yields each with the latest time in it, the one with the newest entry first. One may repeat.
func (l *loaded) sessions() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for d := (decoder{data: l.seen}); d.more() && yield(l.home(d.text()), d.int()); {
		}
	}
}

// holds reports whether the part has an entry of one of the chosen sessions.
func (l *loaded) holds(chosen func(session string) bool) bool {
	for session := range l.sessions() {
		if chosen(session) {
			return true
		}
	}
	return false
}

func (l *loaded) rehome(table []trail.Traits) {
	for i := 0; i < len(table) && len(l.homes) > 0; i++ {
		table[i].Session = l.home(table[i].Session)
	}
}
