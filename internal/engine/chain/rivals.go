package chain

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// A backup from before a truncation brings back packs with the entries that were cut.
// They are rivals of the packs that were written since, and may hide them.

// HeldPack is a pack of any kind, with the entry after its last.
type HeldPack struct {
	PackName
	Reach uint64
}

// EveryPack returns the closed, leftover and open packs, by first entry. Without
// always, it leaves out an open pack that overlaps none, and so need not scan it.
func (files *Files) EveryPack(shard string, always bool) (all []HeldPack, err error) {
	l, err := files.ListPacks(shard)
	if err != nil {
		return nil, err
	}
	for _, p := range slices.Concat(l.Closed, l.Leftover) {
		all = append(all, HeldPack{p, p.End})
	}
	open, err := files.OpenOpenPack(shard)
	defer open.Close() //nolint:staticcheck // it accepts nil
	if open != nil && open.First != seqs.Unbounded && (always || len(l.From(open.First)) > 0) {
		if err = open.loadSpans(true); len(open.spans) > 0 {
			all = append(all, HeldPack{open.PackName, open.spans[len(open.spans)-1].End})
		}
	}
	if errors.Is(err, fault.ErrDamaged) { // for the check to report
		err = nil
	}
	slices.SortStableFunc(all, func(a, b HeldPack) int { return cmp.Compare(a.First, b.First) })
	return all, err
}

// EntryIn returns what one pack has at seq, or nil if that is damaged.
func (files *Files) EntryIn(held HeldPack, seq uint64) (*objects.Record, error) {
	p, err := files.OpenPackFile(held.Path(), held.PackName)
	if errors.Is(err, fault.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer p.Close()
	head, lost, err := p.locate(seq)
	if err != nil || lost != nil {
		return nil, err
	}
	for f := range Decode(held.Shard, new(Query), slices.Values([]Piece{p.pieceAt(head.Offset, seqs.Span{From: seq, To: seq + 1})})) {
		if f.Err != nil || f.Damage != "" || len(f.Records) == 0 {
			return nil, f.Err
		}
		return Detach(f.Records[0]), nil
	}
	return nil, nil
}

// RefuseRivals fails, as damage, if two packs have different entries in one place.
func (files *Files) RefuseRivals(all []HeldPack) error {
	for i, a := range all {
		for _, b := range all[i+1:] {
			if b.First >= a.Reach {
				break
			}
			seq := min(a.Reach, b.Reach) - 1
			ours, err1 := files.EntryIn(a, seq)
			theirs, err2 := files.EntryIn(b, seq)
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			if ours != nil && theirs != nil && ours.ID != theirs.ID {
				return fault.Damaged("%s and %s differ at entry %d: a copy from before a truncation was put over the shard", a.Path(), b.Path(), seq).
					WithHint("move the copy's packs out, or run: %s", TruncationCommand(a.Shard))
			}
		}
	}
	return nil
}

// MustHaveOneHistory lists the packs only of a shard that was ever truncated.
func (files *Files) MustHaveOneHistory(shard string, known journal.ShardState) error {
	if known.Truncations == 0 {
		return nil
	}
	all, err := files.EveryPack(shard, false)
	if err != nil {
		return err
	}
	return files.RefuseRivals(all)
}

// TangledPacks returns all of a shard's packs, and whether some are rivals.
func (files *Files) TangledPacks(shard string) (all []HeldPack, tangled bool, err error) {
	if all, err = files.EveryPack(shard, true); err != nil {
		return nil, false, err
	}
	if err = files.RefuseRivals(all); errors.Is(err, fault.ErrDamaged) {
		return all, true, nil
	}
	return all, false, err
}

func overlapping(all []HeldPack) bool {
	for i := 1; i < len(all); i++ {
		if all[i].First < all[i-1].Reach {
			return true
		}
	}
	return false
}

// If a backup has also put an older journal back, no record tells rival packs apart.
// A new truncation then names the history that stays, and the others are cut.

// strand is packs that follow one another from entry 0, each linked to the one before.
type strand []HeldPack

func (st strand) last() HeldPack { return st[len(st)-1] }

// strands returns one for each pack that has an unbroken way back to entry 0.
func (files *Files) strands(all []HeldPack) (found []strand, err error) {
	ending := map[journal.Mark]strand{{}: nil}
	for _, p := range all {
		first, err1 := files.EntryIn(p, p.First)
		last, err2 := files.EntryIn(p, p.Reach-1)
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		} else if first == nil {
			continue
		}
		before, linked := ending[journal.Mark{Size: p.First, Tip: first.Prev}]
		if !linked {
			continue
		}
		st := append(slices.Clip(before), p)
		if found = append(found, st); last != nil && ending[journal.Mark{Size: p.Reach, Tip: last.ID}] == nil {
			ending[journal.Mark{Size: p.Reach, Tip: last.ID}] = st
		}
	}
	return found, nil
}

// strandEntry returns a strand's entry at seq, or nil if it has none that can be read.
func (files *Files) strandEntry(st strand, seq uint64) (*objects.Record, error) {
	at := slices.IndexFunc(st, func(p HeldPack) bool { return seq < p.Reach })
	if at < 0 {
		return nil, nil
	}
	return files.EntryIn(st[at], seq)
}

// candidate is the part of a strand that verifies and agrees with the journal.
type candidate struct {
	journal.Mark
	First   objects.ID
	written time.Time
	Check   *Check
}

func (files *Files) weigh(ctx context.Context, state *journal.State, shard string, st strand, unrecorded []verdict.Range) (candidate, error) {
	packs := make([]PackName, len(st))
	for i, p := range st {
		packs[i] = p.PackName
	}
	// Whether these are the very entries that were erased shows once one history is left.
	c := shardCheck(state, shard, 0, Hooks{Mending: true})
	c.unrecorded, c.pieces = unrecorded, files.walkPacks(packs, seqs.Unbounded, nil)
	if err := c.follow(ctx, files); err != nil || c.StandingPrefix() == 0 {
		return candidate{}, err
	}
	first, err1 := files.strandEntry(st, 0)
	last, err2 := files.strandEntry(st, c.StandingPrefix()-1)
	if err := errors.Join(err1, err2); err != nil || first == nil || last == nil {
		return candidate{}, err
	}
	return candidate{journal.Mark{Size: last.Seq + 1, Tip: last.ID}, first.ID, last.Time, c}, nil
}

// BestHistory prefers what has the most of the entries that the journal names, and then what was written last.
func (files *Files) BestHistory(ctx context.Context, state *journal.State, shard string, all []HeldPack, unrecorded []verdict.Range) (best candidate, err error) {
	strands, err := files.strands(all)
	if err != nil {
		return best, err
	}
	named := state.Shard(shard).Reached.Size
	for _, st := range strands {
		if slices.ContainsFunc(strands, func(longer strand) bool { return len(longer) > len(st) && longer[len(st)-1] == st.last() }) {
			continue
		}
		c, err := files.weigh(ctx, state, shard, st, unrecorded)
		if err != nil {
			return best, err
		}
		ours, theirs := min(c.Size, named), min(best.Size, named)
		if ours > theirs || ours == theirs && (c.written.After(best.written) || c.written.Equal(best.written) && c.Size > best.Size) {
			best = c
		}
	}
	return best, nil
}

// strandTo returns a strand that verifies up to a tip, or nil. Two can have the same
// entries, and only one of them the bodies.
func (files *Files) strandTo(state *journal.State, shard string, all []HeldPack, tip journal.Mark, unrecorded []verdict.Range) (strand, error) {
	strands, err := files.strands(all)
	if err != nil {
		return nil, err
	}
	for _, st := range strands {
		if st.last().First >= tip.Size || st.last().Reach < tip.Size {
			continue
		}
		c, err := files.weigh(context.Background(), state, shard, st, unrecorded)
		if err != nil || c.Size >= tip.Size { // the truncation's record names the tip
			return st, err
		}
	}
	return nil, nil
}

// KeepOneHistory leaves, of packs that overlap, only the strand that leads to a truncation's tip.
func (files *Files) KeepOneHistory(state *journal.State, shard string, tip journal.Mark, label string, unrecorded []verdict.Range) error {
	all, err := files.EveryPack(shard, true)
	if err != nil || tip.Size == 0 || !overlapping(all) {
		return err
	}
	stay, err := files.strandTo(state, shard, all, tip, unrecorded)
	if err != nil || stay == nil { // more was lost since the intent, which verify will say
		return err
	}
	defer files.Relist(PackDir(shard))
	for _, p := range all {
		if slices.Contains(stay, p) {
			continue
		}
		if err := files.QuarantinePack(p.PackName, path.Join(QuarantineDir, shard, label+"-"+path.Base(p.Path()))); err != nil {
			return err
		}
	}
	return nil
}

// WasCut reports whether a later truncation took the entry that was written at seq at some time.
func WasCut(cuts []journal.Cut, seq uint64, written time.Time) bool {
	return slices.ContainsFunc(cuts, func(c journal.Cut) bool { return c.NewSize <= seq && seq < c.OldSize && written.Before(c.Time) })
}

// SpareFiles returns the files that hold a shard's entries and are no part of its chain.
func (files *Files) SpareFiles(shard string) (names []string, err error) {
	l, err := files.ListPacks(shard)
	if err != nil {
		return nil, err
	}
	for _, p := range l.Leftover {
		names = append(names, p.Path())
	}
	open, err := files.OpenOpenPack(shard)
	if err != nil && !errors.Is(err, fault.ErrDamaged) {
		return nil, err
	}
	if open.Close(); open != nil && open.First != seqs.Unbounded && len(l.From(open.First)) > 0 {
		names = append(names, open.Path)
	}
	err = disk.Walk(files.FS, path.Join(QuarantineDir, shard), func(name string, _ int64) error {
		if !IsQuarantinedBlob(shard, name) {
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

// StalePackCause is how an open pack comes to start inside a closed one.
const StalePackCause = "an older copy was put over the repository, and its open pack has been closed since"

// StalePack is an open pack that starts inside the closed ones.
type StalePack struct {
	// PackName names the entries that it holds.
	PackName
	// Shared is how many entries it and the closed packs both reach, and agrees
	// says that they are the same ones, sound in both.
	Shared uint64
	Agrees bool
	// Current says that it is all sound, and that no truncation cut what it alone holds:
	// it has the pinned tip, or none is on record there.
	Current bool
	// Needed says that the closed packs lack one of those bodies, with no erasure on record.
	Needed bool
}

// CompareStale reads an open pack, and the closed packs from the one that it starts in.
func (files *Files) CompareStale(p *PackFile, closed []PackName, historyOf func(shard string) (*journal.History, error)) (stale StalePack, err error) {
	if len(closed) == 0 || closed[0].First > p.First {
		return stale, nil
	}
	line, err := pin.Last(files.FS, p.Shard)
	if err != nil && !disk.Missing(err) && !errors.Is(err, fault.ErrDamaged) {
		return stale, err
	}
	closedEnd := closed[len(closed)-1].End
	stale.PackName = PackName{Shard: p.Shard, First: p.First, End: p.First}
	var ours objects.ID
	sound := true
	for f := range Decode(p.Shard, nil, walkPack(p, seqs.Unbounded)) {
		if f.Err != nil {
			return stale, f.Err
		}
		if f.Damage != "" || f.First != stale.End || f.defects()&^bodyAbsent != 0 {
			// Only a torn end, as in the backup of a live repository, holds nothing.
			if sound = false; f.Block != nil && (f.Damage == "" || f.Block.End() > closedEnd) {
				return StalePack{}, nil
			}
			continue
		}
		for i := range f.links {
			if stale.End++; stale.End <= closedEnd {
				stale.Shared, ours = stale.End, f.links[i].id
			}
			stale.Current = stale.Current || stale.End > closedEnd && stale.End == line.Size && f.links[i].id == line.Tip
		}
	}
	// An older mirror that is put over its home brings closed packs, and a pin that ends with them.
	if !stale.Current && stale.End > closedEnd && line.Size == closedEnd {
		history, err := historyOf(p.Shard)
		if err != nil {
			return stale, err
		}
		stale.Current = !slices.ContainsFunc(history.Cuts, func(cut journal.Cut) bool { return cut.OldSize > closedEnd })
	}
	stale.Current = stale.Current && sound
	closed = slices.DeleteFunc(slices.Clone(closed), func(c PackName) bool { return c.First >= stale.Shared })
	if len(closed) == 0 {
		return stale, nil
	}
	for f := range files.SoundFrames(closed, seqs.Unbounded, false, nil) {
		if errors.Is(f.Err, fault.ErrDamaged) {
			break
		} else if f.Err != nil {
			return stale, f.Err
		}
		lacks, err := lacksBody(p.Shard, f, seqs.Span{From: stale.First, To: stale.Shared}, historyOf)
		if err != nil {
			return stale, err
		}
		if stale.Needed = stale.Needed || lacks; f.End() >= stale.Shared {
			stale.Agrees = f.links[stale.Shared-1-f.First].id == ours
			break
		}
	}
	return stale, nil
}

// lacksBody reports whether one of some entries has no body in a frame, and no erasure on record.
func lacksBody(shard string, f *Frame, among seqs.Span, historyOf func(string) (*journal.History, error)) (_ bool, err error) {
	if f.defects()&bodyAbsent == 0 {
		return false, nil
	}
	history := new(journal.History)
	if shard != journal.Shard {
		if history, err = historyOf(shard); err != nil {
			return false, err
		}
	}
	for seq := max(f.First, among.From); seq < min(f.End(), among.To); seq++ {
		if f.links[seq-f.First].defects&bodyAbsent != 0 && !history.IsErased(seq) {
			return true, nil
		}
	}
	return false, nil
}

// CloseStale leaves the packs that the stale one covers as leftovers, for gc.
func (files *Files) CloseStale(closed PackName) error {
	file, err := disk.Open(files.FS, OpenPackPath(closed.Shard), os.O_RDWR)
	if err != nil {
		return err
	}
	if err := errors.Join(disk.Sync(file), file.Close()); err != nil { // whoever copied it did not
		return err
	}
	files.Announce(closed.Path())
	return disk.Rename(files.FS, OpenPackPath(closed.Shard), closed.Path())
}
