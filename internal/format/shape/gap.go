package shape

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/objects"
)

// TypeGap is the type of the entry that says what a recorder lost.
const TypeGap = "gap"

const (
	// MaxReason is the length in bytes at which a reason is cut.
	MaxReason   = 512
	maxReasons  = 8
	maxSessions = 1024
)

// Gap counts events that are lost for good. It holds nothing that was captured.
type Gap struct {
	Lost    int       `json:"lost"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	Reasons []string  `json:"reasons"`
	// Sessions are those to which the events belonged, as far as that is known.
	Sessions []string `json:"sessions,omitempty"`
}

// Loss returns the gap that one event leaves.
func Loss(at time.Time, session, reason string) Gap {
	g := Gap{Lost: 1, First: at, Last: at, Reasons: []string{cmp.Or(Reason(reason), "unknown")}}
	if session != "" {
		g.Sessions = []string{session}
	}
	return g
}

// Join adds another gap.
func (g *Gap) Join(other Gap) {
	if other.Lost == 0 {
		return
	}
	if g.Lost == 0 || other.First.Before(g.First) {
		g.First = other.First
	}
	if other.Last.After(g.Last) {
		g.Last = other.Last
	}
	g.Lost += other.Lost
	g.Reasons, g.Sessions = union(g.Reasons, other.Reasons, maxReasons), union(g.Sessions, other.Sessions, maxSessions)
}

func union(list, more []string, limit int) []string {
	for _, text := range more {
		if len(list) < limit && !slices.Contains(list, text) {
			list = append(slices.Clip(list), text)
		}
	}
	return list
}

// GapOf reads an entry of type gap. One that does not say what it lost, as
// after an erasure, stands for an event at its own time.
func GapOf(entry *objects.Record) (gap Gap) {
	_ = json.Unmarshal(entry.Content, &gap) // the defaults follow
	gap.Lost, gap.Last = max(gap.Lost, 1), cmp.Or(gap.Last, entry.Time)
	return gap
}

// Reason returns why an event was not written, as one short line.
func Reason(why string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(why[:min(len(why), MaxReason)], "\n", " "), "")
}
