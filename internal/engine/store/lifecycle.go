package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// adminTail is a recovered shard in an admin's hands.
type adminTail struct {
	*tail
	// state has its history.
	state *journal.State
	key   *keys.Private
}

// asAdmin runs work on a shard that exists, under its lock, once nothing is pending on it.
func (s *Store) asAdmin(how access, shard, what string, work func(adminTail) error) error {
	if err := objects.CheckShardName(shard); err != nil {
		return err
	}
	if objects.Reserved(shard) {
		return fault.Refused("%s does not apply to the reserved shard %q", what, shard)
	}
	return s.locked(how, shard, func() (err error) {
		var a adminTail
		if a.state, a.key, err = s.settleAsAdmin(shard, what); err != nil {
			return err
		}
		if a.tail, err = s.loadTail(a.state, shard); err != nil {
			return err
		}
		defer a.close()
		if a.state, err = s.writersJournal(s.fullJournal); err != nil {
			return err
		}
		if a.at.Size == 0 && a.state.Shard(shard).Truncations == 0 {
			return noSuchShard(shard)
		}
		return work(a)
	})
}

func (s *Store) settleAsAdmin(shard, what string) (state *journal.State, key *keys.Private, err error) {
	if state, err = s.writersJournal(s.fullJournal); err != nil {
		return nil, nil, err
	}
	if key, err = s.admin(state, what); err != nil || state.Shard(shard).Pending.Type == "" {
		return state, key, err
	}
	if _, err = s.finishIntent(shard); err == nil {
		state, err = s.writersJournal(s.fullJournal)
	}
	return state, key, err
}

// Drain lets a shard take only results of open intents and session ends, and
// returns the ID of the journal's record.
func (s *Store) Drain(shard, reason string) (id objects.ID, err error) {
	if err := checkReason(reason); err != nil {
		return id, err
	}
	err = s.asAdmin(shared, shard, "draining", func(a adminTail) error {
		id, err = s.recordClosing(a, &journal.Drain{Shard: shard, Mark: a.at, Reason: reason})
		return err
	})
	return id, err
}

// Seal verifies a shard and its attachments, and journals its tombstone. A shard
// that is sealed already keeps the one it has.
func (s *Store) Seal(ctx context.Context, shard, reason string, progress func(done, total uint64)) error {
	if err := checkReason(reason); err != nil {
		return err
	}
	return s.asAdmin(shared, shard, "sealing", func(a adminTail) error {
		if sealed := a.state.Shard(shard).Phase.Reached(journal.Sealed); sealed && a.packSize > 0 {
			return a.closePack() // a backup has brought it back, and an archive holds only closed ones
		} else if sealed {
			return nil
		}
		if a.at.Size == 0 {
			return fault.Refused("shard %q has no entries to seal", shard)
		}
		manifest, err := s.manifestOf(ctx, a, progress)
		if err != nil {
			return err
		}
		if manifest.Reason = reason; a.packSize > 0 {
			if err := a.closePack(); err != nil {
				return err
			}
		}
		_, err = s.recordClosing(a, manifest)
		return err
	})
}

func (s *Store) manifestOf(ctx context.Context, a adminTail, progress func(done, total uint64)) (*journal.Seal, error) {
	manifest := &journal.Seal{Shard: a.shard, Mark: a.at}
	var tree merkle.Tree
	blobs := map[objects.ID]bool{}
	hooks := Hooks{Visit: func(r *objects.Record) error {
		if r.Seq == 0 {
			manifest.First, manifest.FirstTime = r.ID, r.Time
		}
		manifest.LastTime = r.Time
		tree.Add(r.ID)
		for _, blob := range r.Blobs {
			blobs[blob.ID] = true
		}
		return nil
	}}
	if done := uint64(0); progress != nil {
		hooks.Progress = func(entries uint64) { done += entries; progress(done, a.at.Size) }
	}
	// A prune would take with it the entries that show a fork from the mark.
	c, _, err := s.checkMarkedShard(ctx, a.state, a.shard, hooks, s.recollect(a.shard).tips[a.shard])
	if err != nil {
		return nil, err
	}
	if err := asError(c.result); err != nil {
		return nil, err
	}
	manifest.Root, manifest.Blobs = tree.Root(), sortedIDs(blobs)
	for _, id := range manifest.Blobs {
		if _, err := s.checkBlob(id); err != nil {
			return nil, fmt.Errorf("shard %q cannot be sealed: %w", a.shard, err)
		}
	}
	return manifest, nil
}

func sortedIDs(set map[objects.ID]bool) []objects.ID {
	return slices.SortedFunc(maps.Keys(set), func(a, b objects.ID) int { return slices.Compare(a[:], b[:]) })
}

// Lifecycle is what the journal says of a sealed shard.
type Lifecycle struct {
	journal.Tombstone
	Phase journal.Phase
	// Pruned means that the shard's data is not in this repository, on the record.
	Pruned bool
	// Archives are paths, or only a name where the place is not known.
	Archives []string
	// Borrowed are archives of the repository that this directory is a copy of.
	Borrowed []string
	Erased   []verdict.Range
	// Cut means that it was truncated after it was sealed, so an archive holds more.
	Cut bool
}

// Sealed returns every sealed shard, by name.
func (s *Store) Sealed() (sealed []Lifecycle, err error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	places, err := s.places()
	if err != nil {
		return nil, err
	}
	borrowed := s.borrowed(places)
	for _, name := range r.Shards() {
		if known, history := r.Shard(name), r.History(name); history.Tombstone != nil {
			gone, err := s.prunedAway(known)
			if err != nil {
				return nil, err
			}
			sealed = append(sealed, Lifecycle{*history.Tombstone, known.Phase, gone, placesOf(history.Archives, places), slices.Clone(borrowed), history.Erased, known.Final != history.Tombstone.Size})
		}
	}
	return sealed, r.err()
}

// refuseIfSealed is checked before a writer looks at the shard's files.
func refuseIfSealed(known journal.ShardState) error {
	if known.Phase.Reached(journal.Sealed) {
		return fault.Refused("shard %q is sealed and takes no more entries", known.Name).WithHint("append to a new shard")
	}
	return nil
}

// admitDraining refuses all but session ends and the results of open intents.
// answered holds the intents that the same commit has closed already.
func (s *Store) admitDraining(shard string, d *draft, answered map[objects.ID]bool) error {
	refusal := fault.Refused("shard %q is draining: it takes only results of open intents, and session ends", shard).
		WithHint("append to a new shard")
	if d.entry.Type == shape.TypeEnd {
		return nil
	}
	result := &objects.Record{Entry: d.entry, Body: objects.Body{Content: jsonx.Member(d.body, "content")}}
	id, ok := shape.IntentOf(result)
	if !ok || answered[id] {
		return refusal
	}
	intent, err := s.ResolveIn(shard, id.String())
	if errors.Is(err, fault.ErrNotFound) || err == nil && intent.Type != shape.TypeIntent {
		return refusal
	} else if err != nil {
		return err
	}
	for _, err := range s.Log(shard, Query{From: intent.Seq, Types: []string{shape.TypeResult}, Match: func(r *objects.Record) bool { return shape.Closed(r) == id }}) {
		return cmp.Or(err, error(refusal))
	}
	answered[id] = shape.Closed(result) == id
	return nil
}

// preferRestore changes the remedy for a shard that has an archive, which a
// truncation would leave unable to be restored.
func preferRestore(r *verdict.Shard, known journal.ShardState) {
	for i := range r.Findings {
		if f := &r.Findings[i]; known.Phase == journal.Archived && strings.HasSuffix(f.Hint, repairHint(r.ID)) {
			f.Hint = "mend the shard from its archive with: dsm restore ARCHIVE (dsm sealed lists them); only if that is lost too: " + truncationCommand(r.ID)
		}
	}
}
