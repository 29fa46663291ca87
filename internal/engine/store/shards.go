package store

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// scope is the entries of a shard that one read covers.
type scope struct {
	shard string
	seqRange
	pin      pin.Line
	unpinned bool
	// erasedBelow is the journal's word that no later body is erased.
	erasedBelow uint64
	// grounds is set for a reader. The engine's own reads follow a check, or repair.
	grounds *grounds
}

func noSuchShard(shard string) error {
	return fault.NotFound("there is no shard %q", shard).WithHint("list the shards with: dsm status")
}

// scopeOf returns all of a shard: what is pinned or journaled, whether or not it
// is still there, and the whole commits after that, which may have been
// acknowledged before a power cut.
func (s *View) scopeOf(state *journal.State, shard string) (scope, error) {
	if err := objects.CheckShardName(shard); err != nil {
		return scope{}, err
	}
	known := state.Shard(shard)
	if gone, err := s.prunedAway(known); err != nil || gone {
		return scope{}, cmp.Or(err, prunedError(shard))
	}
	if known.Cutting() {
		left := known.Vouched
		return scope{shard: shard, seqRange: seqRange{0, left.Size}, pin: pin.Line{Size: left.Size, Tip: left.Tip}, erasedBelow: known.ErasedBelow}, nil
	}
	line, err := pin.Last(s.FS, shard)
	if err != nil && !disk.Missing(err) && !errors.Is(err, fault.ErrDamaged) {
		return scope{}, err
	}
	sc := scope{shard: shard, seqRange: seqRange{0, max(line.Size, known.Reached.Size)}, pin: line, unpinned: err != nil, erasedBelow: known.ErasedBelow}
	if part, err := s.keptPart(known); err != nil {
		return scope{}, err
	} else if part > 0 {
		sc.to = part
	}
	for pc := range s.walk(shard, seqRange{max(sc.to, 1) - 1, unbounded}, sc.to) {
		if pc.err != nil {
			return scope{}, pc.err
		}
		if pc.block != nil && (pc.block.First <= sc.to || !pc.open) {
			sc.to = max(sc.to, pc.block.End())
		}
	}
	// On a filesystem that folds case, another shard's files would answer to this name.
	if sc.to == 0 && known.Truncations == 0 || state.CheckName(shard) != nil && known.First.IsZero() {
		return scope{}, noSuchShard(shard)
	}
	return sc, nil
}

// names returns every shard, other than the journal, that the journal or any file speaks of.
func (s *View) names(state *journal.State) ([]string, error) {
	names, err := s.namesOnDisk()
	names = append(names, state.Shards()...)
	slices.Sort(names)
	return slices.Compact(names), err
}

// allScopes returns the scope of every shard that wanted accepts.
func (s *View) allScopes(state *journal.State, wanted func(shard string) bool) (scopes []scope, err error) {
	names, err := s.names(state)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !wanted(name) }) {
		if sc, err := s.scopeOf(state, name); err == nil {
			scopes = append(scopes, sc)
		} else if !errors.Is(err, fault.ErrNotFound) {
			return nil, err
		}
	}
	return scopes, nil
}

// scopes returns what a query reads of one shard, or of all ordinary ones. A
// damaged journal stops no reader: the trail may be needed most just then.
func (s *View) scopes(shard string, q *Query) (scopes []scope, err error) {
	if err := q.Alias(s.pseudonymsOf); err != nil {
		return nil, err
	}
	r, err := s.provenJournal()
	if err != nil {
		return nil, err
	}
	if shard == "" {
		scopes, err = s.allScopes(r.State, func(name string) bool { return !objects.Reserved(name) })
	} else {
		scopes = make([]scope, 1)
		scopes[0], err = s.scopeOf(r.State, shard)
	}
	if err != nil {
		return nil, err
	}
	for i := range scopes {
		scopes[i] = s.checking(r, scopes[i])
		if scopes[i].from = q.From; q.To > 0 {
			scopes[i].to = min(scopes[i].to, q.To)
		}
	}
	return scopes, nil
}

// ShardInfo is a shard at a glance. It is no verdict: only the two ends are read.
type ShardInfo struct {
	Name        string            `json:"shard_id"`
	Entries     uint64            `json:"entries"`
	Tip         objects.ID        `json:"tip,omitzero"`
	First       time.Time         `json:"first_timestamp,omitzero"`
	Last        time.Time         `json:"last_timestamp,omitzero"`
	Bytes       int64             `json:"bytes"`
	PinStatus   verdict.PinStatus `json:"pin_status"`
	Truncations int               `json:"truncations"`
	// Lifecycle is empty for an active shard. Of a Pruned one only the tombstone is here.
	Lifecycle string `json:"lifecycle,omitempty"`
	Pruned    bool   `json:"pruned,omitempty"`
	// Pending names work that a crash interrupted, and Problem any damage seen.
	Pending string `json:"pending,omitempty"`
	Problem string `json:"problem,omitempty"`
	// [Store.AddExtents] sets these.
	Checkpointed uint64          `json:"checkpointed_entries,omitempty"`
	Witnessed    *verdict.Extent `json:"witnessed,omitempty"`
	Timestamped  *verdict.Extent `json:"timestamped,omitempty"`
}

// Shards describes every shard but the journal, by name.
func (s *View) Shards() ([]ShardInfo, error) {
	for looks := 1; ; looks++ {
		if infos, err := s.describeShards(); !errors.Is(err, ErrOvertaken) || looks == maxLooks {
			return infos, err
		}
	}
}

func (s *View) describeShards() ([]ShardInfo, error) {
	r, err := s.provenJournal()
	if err != nil {
		return nil, err
	}
	scopes, err := s.allScopes(r.State, func(string) bool { return true })
	if err != nil {
		return nil, err
	}
	infos := make([]ShardInfo, len(scopes))
	for i, sc := range scopes {
		if infos[i], err = s.describeShard(s.checking(r, sc), r.Shard(sc.shard)); err != nil {
			return nil, err
		}
		if damage := r.err(); damage != nil {
			infos[i].Problem = damage.Error()
		}
	}
	for _, name := range r.Shards() {
		listed := func(info ShardInfo) bool { return info.Name == name }
		if known := r.Shard(name); known.Pruned && !slices.ContainsFunc(infos, listed) {
			infos = append(infos, prunedInfo(known))
		}
	}
	slices.SortFunc(infos, func(a, b ShardInfo) int { return cmp.Compare(a.Name, b.Name) })
	return infos, nil
}

func prunedInfo(known journal.ShardState) ShardInfo {
	return ShardInfo{Name: known.Name, Entries: known.Reached.Size, Tip: known.Reached.Tip, PinStatus: verdict.PinnedOK,
		Truncations: known.Truncations, Pending: known.Pending.Type, Lifecycle: string(known.Phase), Pruned: true}
}

func (s *View) describeShard(sc scope, known journal.ShardState) (ShardInfo, error) {
	info := ShardInfo{Name: sc.shard, Entries: sc.to, Tip: sc.pin.Tip, PinStatus: verdict.PinnedOK,
		Truncations: known.Truncations, Pending: known.Pending.Type, Lifecycle: string(known.Phase)}
	l, err := s.listPacks(sc.shard)
	if err != nil {
		return info, err
	}
	if info.Bytes = l.bytes; sc.unpinned {
		info.PinStatus = verdict.NoPin
	} else if sc.to > sc.pin.Size {
		info.PinStatus = verdict.AheadOfPin
	}
	if sc.to == 0 {
		return info, nil
	}
	first, firstErr := s.recordAt(sc, 0)
	if first != nil {
		info.First = first.Time
	}
	last, lastErr := s.recordAt(sc, sc.to-1)
	if last != nil {
		info.Tip, info.Last = last.ID, last.Time
	} else if !sc.unpinned {
		info.PinStatus = verdict.TipMismatch
	}
	for _, err := range []error{firstErr, lastErr} {
		if errors.Is(err, fault.ErrDamaged) {
			info.Problem = err.Error()
		} else if err != nil {
			return info, err
		}
	}
	return info, nil
}

// Reflog yields a shard's pin, newest line first.
func (s *View) Reflog(shard string) iter.Seq2[pin.Line, error] {
	return func(yield func(pin.Line, error) bool) {
		if _, err := s.scopes(shard, new(Query)); err != nil {
			yield(pin.Line{}, err)
			return
		}
		for line, err := range pin.Backward(s.FS, shard) {
			if disk.Missing(err) {
				err = fault.Damaged("shard %q has no pin", shard).WithHint("%s", repairHint(shard))
			}
			if !yield(line, err) {
				return
			}
		}
	}
}
