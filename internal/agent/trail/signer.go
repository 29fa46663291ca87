package trail

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// SignedBy narrows a query to the entries under any key that an agent has or had. Unlike
// a source, which is the writer's own claim, a key's agent is an admin's word.
func SignedBy(r verify.Source, agent string, q *chain.Query) error {
	if r.Reader() == nil {
		return fault.NotFound("these entries are not signed, so none has an agent").WithHint("pick by what the writer says with: --source NAME")
	}
	signers := signers{keys: r.Reader().Keys, agent: agent, owns: map[string]bool{}}
	if err := signers.load(); err != nil {
		return err
	}
	if !slices.Contains(slices.Collect(maps.Values(signers.owns)), true) {
		return fault.NotFound("no key belongs to an agent %.80q", agent).WithHint("list the keys with: dsm key list")
	}
	also(q, signers.match)
	return nil
}

// signers knows which keys are an agent's.
type signers struct {
	keys  func() ([]journal.Key, error)
	agent string

	mu   sync.Mutex
	owns map[string]bool
}

func (s *signers) load() error {
	keys, err := s.keys()
	for _, key := range keys {
		s.owns[key.Public.String()] = key.Agent == s.agent
	}
	return err
}

func (s *signers) match(r *objects.Record) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	owns, known := s.owns[r.Key]
	if !known && s.load() == nil { // a key may be added while a log is followed
		owns = s.owns[r.Key]
		s.owns[strings.Clone(r.Key)] = owns
	}
	return owns
}

// also adds a condition to a query's Match.
func also(q *chain.Query, match func(*objects.Record) bool) {
	if first := q.Match; first != nil {
		q.Match = func(r *objects.Record) bool { return first(r) && match(r) }
	} else {
		q.Match = match
	}
}
