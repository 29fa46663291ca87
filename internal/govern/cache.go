package govern

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// cached is a standing that was replayed from verified files. It is signed by the
// key that signs the decisions, so whoever could forge it could as well forge those.
type cached struct {
	Agent  string      `json:"agent"`
	Author keys.Public `json:"author"`
	// Files is the fingerprint of the journal and the rules.
	Files objects.ID `json:"files"`
	// Answers that had expired by Time are left out.
	Time     time.Time `json:"time"`
	Standing *standing `json:"standing"`
}

const cacheDomain = "dsm standing v1\n"

// currentStanding returns what the rules say of the agent whose key is author,
// and the tally to go on from. It verifies and replays the journal and the rules
// only if a file of theirs has changed, so a call's cost does not grow with them.
func currentStanding(ctx context.Context, s *store.Store, key *keys.Private, author keys.Public, agent string, last *Decision, now time.Time) (*standing, tally, error) {
	files, err := s.Files().Fingerprint(journal.Shard, rulesShard)
	if err != nil {
		return nil, tally{}, err
	}
	name := "standing-" + agent + "-" + key.Public().String()[:16]
	c := openCache(s.Files().ReadCache(name), key.Public())
	if c != nil && c.Agent == agent && c.Author == author && c.Files == files && !now.Before(c.Time) && last != nil && last.Rules == c.Standing.Rules {
		return c.Standing, last.Tally, nil
	}
	r, err := Load(ctx, s)
	if err != nil {
		return nil, tally{}, err
	}
	// Until now the name rested on the journal's cache, which nothing signs.
	if r.keys[author.String()].Agent != agent {
		return nil, tally{}, fault.Damaged("the journal does not give the key %s to %q", author, agent).WithHint("find out why with: dsm fsck")
	}
	before, err := r.tallyAfter(last)
	if err != nil {
		return nil, tally{}, err
	}
	st := r.standing(agent)
	maps.DeleteFunc(st.Answers, func(_ objects.ID, a answer) bool { return !now.Before(a.Expires) })
	text, err := json.Marshal(cached{agent, author, files, now, st})
	if err == nil {
		s.Files().WriteCache(name, slices.Concat(key.Sign(append([]byte(cacheDomain), text...)), text))
	}
	return st, before, err
}

func openCache(data []byte, key keys.Public) (c *cached) {
	if len(data) < keys.SignatureSize {
		return nil
	}
	signature, text := data[:keys.SignatureSize], data[keys.SignatureSize:]
	if !key.Verify(append([]byte(cacheDomain), text...), signature) || json.Unmarshal(text, &c) != nil {
		return nil
	}
	return c
}

// tallyAfter returns the tally that follows a decision, unless the rules have
// since lost entries that the decision saw.
func (r *Rules) tallyAfter(last *Decision) (tally, error) {
	switch {
	case last == nil:
		return tally{}, nil
	case r.holds(last.Rules):
		return last.Tally, nil
	case WasCut(r.cuts, last.Rules, last.Time):
		return last.Tally.afterCut(r.mark().Size), nil
	}
	return tally{}, fault.Damaged("the rules in %s were rolled back: decision %s saw %d entries, ending with %s", rulesShard, last.ID.Short(), last.Rules.Size, last.Rules.Tip).
		WithHint("restore the shard from a mirror")
}

// afterCut lets every approval lapse, since places in the rules now mean other entries.
func (t tally) afterCut(size uint64) tally {
	t.Floor, t.Spent = size, nil
	return t
}
