package hook

import (
	"crypto/rand"
	"hash/crc32"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// Past usualSightings the oldest call that has ended is forgotten, and past maxSightings the oldest.
const (
	usualSightings = 24
	maxSightings   = 1024
)

// sighting joins what Gemini's hooks and its transcript say of one call. Its hooks
// give no ID, but the transcript has the call by the time that they fire.
type sighting struct {
	// Key is the transcript's ID, unless a hook saw the call first.
	Key string `json:"key"`
	ID  string `json:"id,omitempty"`
	// Parent is the ID of the call that started its sub-agent.
	Parent string `json:"parent,omitempty"`
	// These are checksums: of the tool's name, of that with the arguments, and of the
	// two events, by which one that fires twice is known.
	Tool   uint32 `json:"tool"`
	Call   uint32 `json:"call"`
	Before uint32 `json:"before,omitempty"`
	After  uint32 `json:"after,omitempty"`
	// Ended says that the transcript has its end.
	Ended bool `json:"ended,omitempty"`
}

func newSighting(name string, args []byte) *sighting {
	tool := crc32.ChecksumIEEE([]byte(name))
	return &sighting{Tool: tool, Call: crc32.Update(tool, crc32.IEEETable, jsonx.Sorted(args))}
}

// node returns the ID under which an import would know the call too, or "".
func (s *sighting) node() string {
	if s.Key != s.ID {
		return ""
	}
	return s.ID
}

func (s *state) findSighting(tests ...func(*sighting) bool) *sighting {
	for _, test := range tests {
		if at := slices.IndexFunc(s.Sightings, test); at >= 0 {
			return s.Sightings[at]
		}
	}
	return nil
}

func (s *state) addSighting(seen *sighting) {
	if len(s.Sightings) >= usualSightings {
		if at := slices.IndexFunc(s.Sightings, func(old *sighting) bool { return old.Ended }); at >= 0 || len(s.Sightings) >= maxSightings {
			s.Sightings = slices.Delete(s.Sightings, max(at, 0), max(at, 0)+1)
		}
	}
	s.Sightings = append(s.Sightings, seen)
}

// recognize returns the sighting of a call in the transcript.
func (s *state) recognize(call transcript.Call) *sighting {
	fresh := newSighting(call.Name, call.Args)
	seen := s.findSighting(
		func(old *sighting) bool { return old.ID == call.ID },
		func(old *sighting) bool { return old.ID == "" && old.Call == fresh.Call },
	)
	if seen == nil {
		seen, fresh.Key = fresh, call.ID
		s.addSighting(seen)
	}
	seen.ID, seen.Ended = call.ID, call.Outcome != ""
	return seen
}

// identify returns the sighting of the call that a tool event of Gemini's is about, or
// nil if the next event could not find it again. first says that nothing has been
// recorded of that call, which spares the search for a duplicate.
func (r *recording) identify(a record.Action) (_ *sighting, first bool) {
	r.catchUp(ownThread)
	s, fresh, before := r.state(), newSighting(a.Name, a.Args), r.is("BeforeTool")
	stamp := crc32.ChecksumIEEE(r.data) | 1
	stampOf := func(seen *sighting) *uint32 {
		if before {
			return &seen.Before
		}
		return &seen.After
	}
	due := func(old *sighting) bool { return *stampOf(old) == 0 && (before || old.Before != 0) && !old.Ended }
	seen := s.findSighting(
		func(old *sighting) bool { return *stampOf(old) == stamp && r.members.Has("timestamp") },
		func(old *sighting) bool { return due(old) && old.Call == fresh.Call },
		// Gemini completes the arguments, and another hook may rewrite them.
		func(old *sighting) bool { return due(old) && old.Tool == fresh.Tool && old.ID != "" },
		// An interrupted call's event may come after the session's end.
		func(old *sighting) bool {
			return old.After == 0 && old.Call == fresh.Call && (!before || old.Before == 0)
		},
	)
	if seen == nil && s.file == nil {
		return nil, false
	} else if seen == nil {
		seen, fresh.Key = fresh, rand.Text()
		s.addSighting(seen)
	}
	first = before && seen.Before == 0 && !seen.Ended && s.file != nil && !s.isNew
	*stampOf(seen), seen.Call = stamp, fresh.Call
	return seen, first
}
