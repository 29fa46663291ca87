package index

import "github.com/dsmlog/dsm/internal/agent/trail"

// join says that the entries labelled with a trace's ID belong to a session, as shape.Joins tells.
type join struct{ trace, session string }

// join has the parts list each joined session under the name of the one that it belongs to.
func (h history) join() {
	homes := map[string]string{}
	for _, l := range h {
		for _, j := range l.joins { // the oldest counts
			homes[j.trace] = j.session
		}
		l.joins = nil
	}
	for i := 0; i < len(h) && len(homes) > 0; i++ {
		l := h[i]
		l.homes = map[string]string{}
		for at, seen := range l.sessions {
			if home := homes[seen.session]; home != "" {
				l.homes[seen.session], l.sessions[at].session = home, home
			}
		}
	}
}

func (l *loaded) rehome(table []trail.Traits) {
	for i := 0; i < len(table) && len(l.homes) > 0; i++ {
		if home := l.homes[table[i].Session]; home != "" {
			table[i].Session = home
		}
	}
}
