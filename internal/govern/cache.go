package govern

import (
	"cmp"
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
	// Rules and Journal are the fingerprints of their files.
	Rules   objects.ID `json:"rules"`
	Journal objects.ID `json:"journal"`
	Grounds grounds    `json:"grounds"`
	// Answers that had expired by Time are left out.
	Time     time.Time `json:"time"`
	Standing *standing `json:"standing"`
}

const cacheDomain = "dsm standing v2\n"

// currentStanding returns what the rules say of the agent whose key is author,
// and the tally to go on from. It verifies and replays the journal and the rules only
// if the rules have changed or the journal says something new of them, so a call's cost
// grows with neither.
func currentStanding(ctx context.Context, s *store.Store, key *keys.Private, author keys.Public, agent string, last *Decision, now time.Time) (*standing, tally, error) {
	rulesFiles, err1 := s.Files().Fingerprint(rulesShard)
	journalFiles, err2 := s.Files().Fingerprint(journal.Shard)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, tally{}, err
	}
	name := "standing-" + agent + "-" + key.Public().String()[:16]
	c := openCache(s.Files().ReadCache(name), key.Public())
	usable := c != nil && c.Agent == agent && c.Author == author && c.Rules == rulesFiles && !now.Before(c.Time) && last != nil && last.Rules == c.Standing.Rules
	if usable && c.Journal == journalFiles {
		return c.Standing, last.Tally, nil
	}
	// This comes before the rules are loaded, so that what is journaled meanwhile shows next time.
	var earlier grounds
	if usable {
		earlier = c.Grounds
	}
	current, grown := groundsSince(s, earlier)
	if usable && grown {
		c.Journal, c.Grounds = journalFiles, current
		return c.Standing, last.Tally, c.save(s, name, key)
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
	return st, before, (&cached{agent, author, rulesFiles, journalFiles, current, now, st}).save(s, name, key)
}

func (c *cached) save(s *store.Store, name string, key *keys.Private) error {
	text, err := json.Marshal(c)
	if err == nil {
		s.Files().WriteCache(name, slices.Concat(key.Sign(append([]byte(cacheDomain), text...)), text))
	}
	return err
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
