package journal

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	strictjson "github.com/go-json-experiment/json"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// State is what the journal says, up to some entry. Once shared it is not
// changed: a newer state is a Clone with more records applied.
type State struct {
	// At is the part of the journal that has been applied.
	At       Mark     `json:"at"`
	Identity Identity `json:"identity"`
	Keys     []Key    `json:"keys"`
	// Holds and Retention are those in force, oldest first.
	Holds     []Held      `json:"holds,omitempty"`
	Retention []Retention `json:"retention,omitempty"`
	// Count is how many shards any record mentions.
	Count int `json:"count"`
	// Forgetful says that a snapshot left out a long history, so that none may be asked for.
	Forgetful bool `json:"forgetful,omitzero"`

	shards table
	tree   merkle.Tiled
	owner  *owner
}

// Identity is what the journal's first entry fixes for ever.
type Identity struct {
	ID     objects.ID  `json:"id"`
	Origin string      `json:"origin"`
	Signed bool        `json:"signed"`
	Key    keys.Public `json:"key,omitzero"`
	Time   time.Time   `json:"created"`
}

// ShardState is what a writer must know of a shard. Its size does not grow with
// the journal.
type ShardState struct {
	Name string `json:"name"`
	// First is zero if the shard was never journaled, or has been cut to nothing.
	First objects.ID `json:"first,omitzero"`
	// Reached is the longest prefix that any record names.
	Reached Mark `json:"reached,omitzero"`
	// Vouched is what the last truncation left.
	Vouched Mark `json:"vouched,omitzero"`
	// Anchored is the size at the last checkpoint.
	Anchored uint64 `json:"anchored,omitzero"`
	// Cutoffs gives the number of entries for which an ended key still counts.
	Cutoffs     map[keys.Public]uint64 `json:"cutoffs,omitzero"`
	Truncations int                    `json:"truncations,omitzero"`
	Phase       Phase                  `json:"phase,omitzero"`
	// Final is the size past which a sealed shard may not go.
	Final  uint64 `json:"final,omitzero"`
	Pruned bool   `json:"pruned,omitzero"`
	// ErasedBelow is a seq from which on no body is erased.
	ErasedBelow uint64 `json:"erased_below,omitzero"`
	// Pending is the intent that is not yet done, if any.
	Pending Intent `json:"pending,omitzero"`
}

// Intent names a journal record whose work must be finished before any other.
type Intent struct {
	Seq  uint64 `json:"seq"`
	Type string `json:"type"`
}

// NewState returns the state before the first record. Only it keeps each whole [History].
func NewState() *State { return &State{owner: new(owner)} }

// Clone returns a state to which records can be applied, in a time that does not
// grow with the shards. Its histories may be abridged.
func (s *State) Clone() *State {
	clone := *s
	clone.Keys, clone.Holds, clone.Retention = slices.Clone(s.Keys), slices.Clone(s.Holds), slices.Clone(s.Retention)
	clone.tree, clone.owner = s.tree.Clone(), new(owner)
	return &clone
}

// Tree returns the Merkle tree of the records, if all of them were applied.
func (s *State) Tree() merkle.Tiled { return s.tree.Clone() }

// Shard returns what is known of a shard, which may be nothing but its name.
func (s *State) Shard(name string) ShardState {
	if shard := s.folded(name); shard.Name == name {
		return shard
	}
	return ShardState{Name: name}
}

func (s *State) folded(name string) ShardState { return s.shards.state(strings.ToLower(name)) }

// Shards returns the names of the shards that any record mentions, sorted.
func (s *State) Shards() []string {
	return slices.DeleteFunc(s.names(), func(name string) bool { return name == Shard || objects.CheckShardName(name) != nil })
}

func (s *State) names() (names []string) {
	for l := range s.shards.unchanged() {
		names = append(names, l.name)
	}
	for _, n := range s.shards.changed.appendTo(nil) {
		names = append(names, n.state.Name)
	}
	slices.Sort(names)
	return names
}

// CheckName refuses a shard name that is illegal, or that differs from another
// only by case, since some filesystems would take the two for one.
func (s *State) CheckName(name string) error {
	if err := objects.CheckShardName(name); err != nil {
		return err
	}
	other := s.folded(name).Name
	if strings.EqualFold(name, Shard) {
		other = Shard
	}
	if other != "" && other != name {
		return fault.Invalid("shard name %q differs only by case from the shard %q", name, other)
	}
	return nil
}

// update changes a copy of a shard's state, and keeps it unless change fails.
func (s *State) update(name string, change func(*ShardState, *History) error) error {
	if err := s.CheckName(name); err != nil {
		return fault.Damaged("%s", err.Error())
	}
	folded, shard, isNew := strings.ToLower(name), s.Shard(name), s.folded(name).Name == ""
	shard.Cutoffs = maps.Clone(shard.Cutoffs)
	history := s.shards.history(folded)
	if n := s.shards.find(folded); n == nil || n.owner != s.owner {
		history = history.abridged()
	}
	if history = cmp.Or(history, new(History)); s.Forgetful {
		history = new(History)
	}
	if err := change(&shard, history); err != nil {
		return err
	}
	if s.shards.put(node{folded: folded, state: shard, history: history, owner: s.owner}); isNew {
		s.Count++
	}
	return nil
}

// Apply takes the next verified entry of the journal. The error is ErrRefused if
// its signer lacked the authority, ErrUnsupported if this version cannot tell
// what it means, and otherwise ErrDamaged.
func (s *State) Apply(entry *objects.Record) error {
	s.At = Mark{entry.Seq + 1, entry.ID}
	s.tree.Add(entry.ID)
	record, err := Decode(entry)
	if err != nil {
		return err
	}
	if _, genesis := record.(*Genesis); genesis != (entry.Seq == 0) {
		return fault.Damaged("the repository's identity must be the journal's first entry, and only that")
	}
	signer := Key{Role: Admin}
	if s.Identity.Signed {
		public, _ := keys.ParsePublic(entry.Key)
		if signer, err = s.activeKey(public); err != nil {
			return err
		}
	}
	return record.apply(s, entry, signer)
}

// Decode returns the record that a journal entry holds. An unknown member is as
// unsupported as an unknown type: it might narrow what the record allows.
func Decode(entry *objects.Record) (Record, error) {
	record := newRecord(entry.Type)
	if record == nil {
		return nil, fault.Unsupported("this version of dsm does not know the journal record %q", entry.Type)
	}
	// Unlike encoding/json, this matches names exactly and refuses duplicates, so
	// no other verifier can read the record differently.
	if err := strictjson.Unmarshal(entry.Content, record, strictjson.RejectUnknownMembers(true)); err != nil {
		// Not wrapped: the class of a failed ID or key is not this error's.
		return nil, fault.Unsupported("this version of dsm cannot read the %s record: %s", entry.Type, err.Error())
	}
	return record, nil
}

// Genesis is the journal's first record.
type Genesis struct {
	Format int    `json:"format"`
	Nonce  string `json:"nonce"`
	Origin string `json:"origin"`
	Signed bool   `json:"signed"`
	// These three are absent from an unsigned repository.
	Key       keys.Public `json:"key,omitzero"`
	Algorithm string      `json:"algorithm,omitempty"`
	Agent     string      `json:"agent,omitempty"`
}

// Type implements [Record].
func (*Genesis) Type() string { return "identity" }

func (g *Genesis) apply(s *State, entry *objects.Record, _ Key) error {
	switch {
	case g.Format != Format:
		return fault.Unsupported("the repository has format %d, and this version of dsm reads format %d", g.Format, Format)
	case g.Signed && g.Algorithm != Algorithm:
		return unknownAlgorithm(g.Algorithm)
	case g.Signed == g.Key.IsZero() || g.Signed && entry.Key != g.Key.String() || !g.Signed && entry.Key != "":
		return fault.Damaged("the repository's identity is not signed by the key that it names")
	}
	s.Identity = Identity{entry.ID, g.Origin, g.Signed, g.Key, entry.Time}
	if g.Signed {
		s.Keys = []Key{{Public: g.Key, Agent: g.Agent, Role: Admin, Status: Active, Added: entry.Time}}
	}
	return nil
}
