package view

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Scope is the entries of a shard that one read covers.
type Scope struct {
	Shard string
	seqs.Span
	Pin      pin.Line
	unpinned bool
	// erasedBelow is the journal's word that no later body is erased.
	erasedBelow uint64
	// grounds is set for a reader. The engine's own reads follow a check, or repair.
	grounds *grounds
	// last is the time of the last entry, if that was asked for and could be told.
	last time.Time
}

// NoSuchShard is the error for a shard that nothing speaks of.
func NoSuchShard(shard string) error {
	return fault.NotFound("there is no shard %q", shard).WithHint("list the shards with: dsm status")
}

// refuseLeftOut keeps a shard that a bundle or an archive does not hold from passing for lost.
func refuseLeftOut(files *chain.Files, known journal.ShardState) error {
	if known.First.IsZero() || !files.LeavesOut(known.Name) {
		return nil
	}
	return fault.NotFound("%s does not hold the shard %q", files.FS.Root(), known.Name).WithHint("ask the repository's owner for a bundle that does")
}

// ScopeOf returns all of a shard: what is pinned or journaled, whether or not it
// is still there, and the whole commits after that, which may have been
// acknowledged before a power cut.
func (v *View) ScopeOf(state *journal.State, shard string) (Scope, error) {
	return scopeOf(v, state, shard, new(chain.Piece))
}

// scopeOf leaves in end the last block that it has read, if any.
func scopeOf(v *View, state *journal.State, shard string, end *chain.Piece) (Scope, error) {
	if err := objects.CheckShardName(shard); err != nil {
		return Scope{}, err
	}
	known := state.Shard(shard)
	if err := refuseLeftOut(v.Files, known); err != nil {
		return Scope{}, err
	} else if gone, err := v.PrunedAway(known); err != nil || gone {
		return Scope{}, cmp.Or(err, PrunedError(shard))
	}
	if known.Cutting() {
		left := known.Vouched
		return Scope{Shard: shard, Span: seqs.Span{From: 0, To: left.Size}, Pin: pin.Line{Size: left.Size, Tip: left.Tip}, erasedBelow: known.ErasedBelow}, nil
	}
	line, err := pin.Last(v.Files.FS, shard)
	if err != nil && !disk.Missing(err) && !errors.Is(err, fault.ErrDamaged) {
		return Scope{}, err
	}
	sc := Scope{Shard: shard, Span: seqs.Span{From: 0, To: max(line.Size, known.Reached.Size)}, Pin: line, unpinned: err != nil, erasedBelow: known.ErasedBelow}
	if part, err := v.keptPart(known); err != nil {
		return Scope{}, err
	} else if part > 0 {
		sc.To = part
	}
	for pc := range v.Files.Walk(shard, seqs.Span{From: max(sc.To, 1) - 1, To: seqs.Unbounded}, sc.To) {
		if pc.Err != nil {
			return Scope{}, pc.Err
		}
		if pc.Block != nil && (pc.Block.First <= sc.To || !pc.Open) {
			sc.To, *end = max(sc.To, pc.Block.End()), pc
		}
	}
	// On a filesystem that folds case, another shard's files would answer to this name.
	if sc.To == 0 && known.Truncations == 0 || state.CheckName(shard) != nil && known.First.IsZero() {
		return Scope{}, NoSuchShard(shard)
	}
	return sc, nil
}

// Names returns every shard, other than the journal, that the journal or any file
// speaks of, less those that a bundle or an archive leaves out.
func Names(files *chain.Files, state *journal.State) ([]string, error) {
	names, err := files.NamesOnDisk()
	names = append(names, state.Shards()...)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), files.LeavesOut), err
}

// Unpinned returns the shards that should be at hand, and whose pin cannot be read.
func Unpinned(v *View) ([]string, error) {
	known, err := v.provenJournal()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(known.Shards(), func(shard string) bool {
		_, err := pin.Last(v.Files.FS, shard)
		return err == nil || known.Shard(shard).Pruned || v.Files.LeavesOut(shard)
	}), nil
}

// AllScopes returns the scope of every shard that wanted accepts.
func (v *View) AllScopes(state *journal.State, wanted func(shard string) bool) ([]Scope, error) {
	return allScopes(v, state, wanted, 0)
}

// allScopes also notes when each shard ends, if there are more than last of them and that is not 0.
func allScopes(v *View, state *journal.State, wanted func(shard string) bool, last int) ([]Scope, error) {
	names, err := Names(v.Files, state)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !wanted(name) })
	scopes := make([]Scope, len(names))
	err = eachShard(v, len(names), func(i int) (err error) {
		var end chain.Piece
		if scopes[i], err = scopeOf(v, state, names[i], &end); errors.Is(err, fault.ErrNotFound) {
			return nil
		} else if err == nil && 0 < last && last < len(names) {
			scopes[i].last = lastTime(v.Files, scopes[i], end)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(scopes, func(sc Scope) bool { return sc.Shard == "" }), nil
}

// scopes returns what a query reads of one shard, or of all ordinary ones. A
// damaged journal stops no reader: the trail may be needed most just then.
func (v *View) scopes(shard string, q *chain.Query) (scopes []Scope, err error) {
	if err := q.Alias(v.PseudonymsOf); err != nil {
		return nil, err
	}
	r, err := v.provenJournal()
	if err != nil {
		return nil, err
	}
	if shard == "" {
		last := q.Last
		if q.Filters() || q.From+q.To > 0 {
			last = 0
		}
		scopes, err = allScopes(v, r.State, func(name string) bool { return !objects.Reserved(name) }, last)
	} else {
		scopes = make([]Scope, 1)
		scopes[0], err = v.ScopeOf(r.State, shard)
	}
	if err != nil {
		return nil, err
	}
	for i := range scopes {
		scopes[i] = v.checking(r, scopes[i])
		if scopes[i].From = q.From; q.To > 0 {
			scopes[i].To = min(scopes[i].To, q.To)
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
	// [verify.Reader.AddExtents] sets these.
	Checkpointed uint64          `json:"checkpointed_entries,omitempty"`
	Witnessed    *verdict.Extent `json:"witnessed,omitempty"`
	Timestamped  *verdict.Extent `json:"timestamped,omitempty"`
}

// Shards describes every shard but the journal, by name.
func (v *View) Shards() ([]ShardInfo, error) {
	g, err := GlanceAt(v, Sought{})
	return g.Shards, err
}

// GlanceAt is [View.Shards] that also looks for some entries.
func GlanceAt(v *View, sought Sought) (Glance, error) {
	for looks := 1; ; looks++ {
		if g, err := describeShards(v, sought); !errors.Is(err, ErrOvertaken) || looks == MaxLooks {
			return g, err
		}
	}
}

func describeShards(v *View, sought Sought) (Glance, error) {
	r, err := v.provenJournal()
	if err != nil {
		return Glance{}, err
	}
	names, err := Names(v.Files, r.State)
	if err != nil {
		return Glance{}, err
	}
	infos, found := make([]ShardInfo, len(names)), make([][]*objects.Record, len(names))
	err = eachShard(v, len(names), func(i int) error {
		known := r.Shard(names[i])
		var end chain.Piece
		sc, err := scopeOf(v, r.State, names[i], &end)
		if errors.Is(err, fault.ErrNotFound) {
			if known.Pruned {
				infos[i] = prunedInfo(known)
			}
			return nil
		} else if err != nil {
			return err
		}
		infos[i], found[i], err = describeShard(v, v.checking(r, sc), known, end, sought)
		if damage := r.Err(); damage != nil {
			infos[i].Problem = damage.Error()
		}
		return err
	})
	if err != nil {
		return Glance{}, err
	}
	g := Glance{Shards: slices.DeleteFunc(infos, func(info ShardInfo) bool { return info.Name == "" }), Found: map[string][]*objects.Record{}}
	for i, records := range found {
		if len(records) > 0 {
			g.Found[names[i]] = records
		}
	}
	return g, nil
}

func prunedInfo(known journal.ShardState) ShardInfo {
	return ShardInfo{Name: known.Name, Entries: known.Reached.Size, Tip: known.Reached.Tip, PinStatus: verdict.PinnedOK,
		Truncations: known.Truncations, Pending: known.Pending.Type, Lifecycle: string(known.Phase), Pruned: true}
}

func describeShard(v *View, sc Scope, known journal.ShardState, end chain.Piece, sought Sought) (ShardInfo, []*objects.Record, error) {
	info := ShardInfo{Name: sc.Shard, Entries: sc.To, Tip: sc.Pin.Tip, PinStatus: verdict.PinnedOK,
		Truncations: known.Truncations, Pending: known.Pending.Type, Lifecycle: string(known.Phase)}
	l, err := v.Files.ListPacks(sc.Shard)
	if err != nil {
		return info, nil, err
	}
	if info.Bytes = l.Bytes; sc.unpinned {
		info.PinStatus = verdict.NoPin
	} else if sc.To > sc.Pin.Size {
		info.PinStatus = verdict.AheadOfPin
	}
	if sc.To == 0 {
		return info, nil, nil
	}
	if objects.Reserved(sc.Shard) {
		sought = Sought{}
	}
	var firstErr, lastErr error
	first, last, found, doubt := readEnds(v, sc, end, sought)
	if doubt != nil && !errors.Is(doubt, fault.ErrDamaged) {
		return info, nil, doubt
	} else if doubt != nil || first == nil || last == nil { // each end by itself says what is wrong with it, if anything
		first, firstErr = v.RecordAt(sc, 0)
		last, lastErr = v.RecordAt(sc, sc.To-1)
	}
	if first != nil {
		info.First = first.Time
	}
	if last != nil {
		info.Tip, info.Last = last.ID, last.Time
	} else if !sc.unpinned {
		info.PinStatus = verdict.TipMismatch
	}
	for _, err := range []error{firstErr, lastErr} {
		if errors.Is(err, fault.ErrDamaged) {
			info.Problem = err.Error()
		} else if err != nil {
			return info, nil, err
		}
	}
	return info, found, nil
}

// Reflog yields a shard's pin, newest line first.
func (v *View) Reflog(shard string) iter.Seq2[pin.Line, error] {
	return func(yield func(pin.Line, error) bool) {
		if _, err := v.scopes(shard, new(chain.Query)); err != nil {
			yield(pin.Line{}, err)
			return
		}
		for line, err := range pin.Backward(v.Files.FS, shard) {
			if disk.Missing(err) {
				err = fault.Damaged("shard %q has no pin", shard).WithHint("%s", chain.RepairHint(shard))
			}
			if !yield(line, err) {
				return
			}
		}
	}
}

// ShardNames returns the shards that the journal names, as far as it verifies.
func (v *View) ShardNames() ([]string, error) {
	r, err := v.FullJournal()
	if err != nil {
		return nil, err
	}
	return JournaledShards(r.State), nil
}

// JournaledShards returns the shards that a state knows, other than the journal.
func JournaledShards(state *journal.State) []string {
	return slices.DeleteFunc(state.Shards(), func(name string) bool { return name == journal.Shard })
}

// CheckShard checks a whole shard, against a state that has its history. It
// reports whether anything speaks of such a shard at all.
func (v *View) CheckShard(ctx context.Context, state *journal.State, shard string, hooks chain.Hooks) (c *chain.Check, exists bool, err error) {
	if err := refuseLeftOut(v.Files, state.Shard(shard)); err != nil {
		return nil, false, err
	}
	held := chain.Holding{ShowsErased: v.showsErased}
	if held.Unrecorded, err = v.LostErasures(state, shard); err == nil {
		held.Gone, err = v.PrunedAway(state.Shard(shard))
	}
	if err == nil && !held.Gone {
		held.Part, err = v.keptPart(state.Shard(shard))
	}
	if err != nil {
		return nil, false, err
	}
	return v.Files.CheckWhole(ctx, state, shard, held, hooks)
}

// Unlisted describes the first pinned entry that no listed pack holds, or is "".
// Where directories cannot be listed, that says nothing about the entry itself.
func (v *View) Unlisted() (string, error) {
	if gap, err := v.Files.UnlistedIn(journal.ShardState{Name: journal.Shard}); gap != "" || err != nil {
		return gap, err
	}
	r, err := v.ReplaySteadily()
	if err != nil {
		return "", err
	}
	for _, shard := range r.Shards() {
		if gap, err := v.Files.UnlistedIn(r.Shard(shard)); gap != "" || err != nil {
			return gap, err
		}
	}
	return "", nil
}

// Counts is what a repository holds. Shards and Entries leave the journal out.
type Counts struct {
	Shards          int    `json:"shards"`
	Entries         uint64 `json:"entries"`
	Packs           int    `json:"packs"`
	PackBytes       int64  `json:"pack_bytes"`
	IndexBytes      int64  `json:"index_bytes"`
	Blobs           int    `json:"blobs"`
	BlobBytes       int64  `json:"blob_bytes"`
	QuarantineBytes int64  `json:"quarantine_bytes"`
}

// CountObjects counts without verifying.
func (v *View) CountObjects() (n Counts, err error) {
	r, err := v.QuickJournal()
	if err != nil {
		return n, err
	}
	scopes, err := v.AllScopes(r.State, func(string) bool { return true })
	for _, sc := range scopes {
		n.Shards, n.Entries = n.Shards+1, n.Entries+sc.To
	}
	for _, dir := range []string{chain.PacksDir, chain.BlobsDir, chain.QuarantineDir} {
		err = errors.Join(err, disk.Walk(v.Files.FS, dir, func(name string, size int64) error {
			switch {
			case dir == chain.QuarantineDir:
				n.QuarantineBytes += size
			case dir == chain.BlobsDir:
				n.Blobs, n.BlobBytes = n.Blobs+1, n.BlobBytes+size
			case path.Ext(name) == ".pack":
				n.Packs, n.PackBytes = n.Packs+1, n.PackBytes+size
			case path.Ext(name) == ".idx":
				n.IndexBytes += size
			}
			return nil
		}))
	}
	return n, err
}
