package journal

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// Hold keeps the shards of a pattern, or a session in every shard, from being erased,
// pruned or cut.
type Hold struct {
	Name  string `json:"name"`
	Shard string `json:"shard,omitempty"`
	// Sessions are the labels that one session goes by.
	Sessions []string `json:"sessions,omitempty"`
	Reason   string   `json:"reason"`
}

// Held is a hold that is in force.
type Held struct {
	Hold
	Since time.Time `json:"since"`
}

// Type implements [Record].
func (*Hold) Type() string { return "hold" }

func (r *Hold) apply(s *State, entry *objects.Record, signer Key) error {
	switch err := signer.MustBeAdmin("a hold"); {
	case err != nil:
		return err
	case r.Name == "" || r.Reason == "" || (r.Shard == "") == (len(r.Sessions) == 0) || r.Shard != "" && CheckPattern(r.Shard) != nil:
		return fault.Damaged("a hold must have a name, a reason, and either a shard or sessions")
	case s.holdIndex(r.Name) >= 0:
		return fault.Refused("there is a hold %q already", r.Name).WithHint("give this one another name")
	}
	s.Holds = append(s.Holds, Held{*r, entry.Time})
	return nil
}

func (s *State) holdIndex(name string) int {
	return slices.IndexFunc(s.Holds, func(h Held) bool { return h.Name == name })
}

// Refusal is the error for removing something that the hold covers.
func (r *Hold) Refusal(what string) error {
	return fault.Refused("%s is under the hold %q", what, r.Name).
		WithHint("see why with: dsm hold list; an admin ends a hold with: dsm hold release NAME --reason TEXT")
}

// Release ends a hold.
type Release struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Type implements [Record].
func (*Release) Type() string { return "release" }

func (r *Release) apply(s *State, _ *objects.Record, signer Key) error {
	i := s.holdIndex(r.Name)
	switch err := signer.MustBeAdmin("releasing a hold"); {
	case err != nil:
		return err
	case r.Reason == "":
		return fault.Damaged("a release must give its reason")
	case i < 0:
		return fault.Refused("there is no hold %q", r.Name).WithHint("list them with: dsm hold list")
	}
	s.Holds = slices.Delete(s.Holds, i, i+1)
	return nil
}

// Seconds is an age.
type Seconds uint64

// MaxAge is the longest that a rule may name: 250 years.
const MaxAge Seconds = 250 * 366 * 24 * 3600

// Duration converts an age of at most [MaxAge].
func (age Seconds) Duration() time.Duration { return time.Duration(age) * time.Second }

func (age Seconds) String() string {
	if day := Seconds(24 * 3600); age > 0 && age%day == 0 {
		return fmt.Sprintf("%dd", uint64(age/day))
	}
	return age.Duration().String()
}

// Retention replaces the rule for a pattern of shards. With neither age it ends it.
type Retention struct {
	Shard string `json:"shard"`
	// Min is how long an entry must be kept, and Max when its body is due to be erased.
	Min Seconds `json:"min_seconds,omitzero"`
	Max Seconds `json:"max_seconds,omitzero"`
}

// Type implements [Record].
func (*Retention) Type() string { return "retention" }

func (r *Retention) apply(s *State, _ *objects.Record, signer Key) error {
	switch err := signer.MustBeAdmin("a rule of retention"); {
	case err != nil:
		return err
	case CheckPattern(r.Shard) != nil || max(r.Min, r.Max) > MaxAge || r.Max > 0 && r.Max < r.Min:
		return fault.Damaged("a rule of retention must name shards, and its greatest age cannot be below its least")
	}
	s.Retention = slices.DeleteFunc(s.Retention, func(old Retention) bool { return old.Shard == r.Shard })
	if r.Min+r.Max > 0 {
		s.Retention = append(s.Retention, *r)
	}
	return nil
}

// Matches reports whether a pattern of a hold or a rule covers a shard. None covers a reserved one.
func Matches(pattern, shard string) bool {
	matched, _ := path.Match(pattern, shard)
	return matched && !objects.Reserved(shard)
}

// RetentionOf joins the rules for a shard: the longest least age, and the shortest
// greatest age that is not below it.
func (s *State) RetentionOf(shard string) Retention {
	joined := Retention{Shard: shard}
	for _, rule := range s.Retention {
		if !Matches(rule.Shard, shard) {
			continue
		}
		if joined.Min = max(joined.Min, rule.Min); rule.Max > 0 && (joined.Max == 0 || rule.Max < joined.Max) {
			joined.Max = rule.Max
		}
	}
	if joined.Max > 0 {
		joined.Max = max(joined.Max, joined.Min)
	}
	return joined
}

// Clearance is a signer's word on the entries that a record removes, which the journal
// cannot read: that none is of a held session, and how old they are. It states an age and
// not a time, so that no step of the clock can make a record fail once it is written.
type Clearance struct {
	// Age is that of the youngest. It is absent if no entry that can be read is removed.
	Age *Seconds `json:"age_seconds,omitempty"`
	// Override sets a least age aside. Only an erasure may.
	Override bool `json:"override_retention,omitempty"`
}

// NeedsClearance reports whether a removal from a shard depends on which entries go.
func (s *State) NeedsClearance(shard string) bool {
	return !objects.Reserved(shard) &&
		(s.RetentionOf(shard).Min > 0 || slices.ContainsFunc(s.Holds, func(h Held) bool { return len(h.Sessions) > 0 }))
}

// Permits judges a removal from a shard. Every erasure, prune and truncation passes here.
func (s *State) Permits(shard string, cleared *Clearance) error {
	for _, hold := range s.Holds {
		if Matches(hold.Shard, shard) {
			return hold.Refusal(fmt.Sprintf("shard %q", shard))
		}
	}
	switch least := s.RetentionOf(shard).Min; {
	case cleared == nil && s.NeedsClearance(shard):
		return fault.Refused("a removal from shard %q was not checked against the holds and the least age", shard)
	case cleared != nil && cleared.Age != nil && *cleared.Age < least && !cleared.Override:
		return fault.Refused("shard %q must keep its entries for %s, and this would remove a younger one", shard, least).
			WithHint("see the rules with: dsm retention show; only erase --override-retention sets them aside, on the record")
	}
	return nil
}

// permitsWithoutOverride is Permits for a prune or a truncation.
func (s *State) permitsWithoutOverride(shard string, cleared *Clearance) error {
	if cleared != nil && cleared.Override {
		return fault.Refused("only an erasure may override retention")
	}
	return s.Permits(shard, cleared)
}
