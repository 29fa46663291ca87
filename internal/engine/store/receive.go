package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// route says where entries come from and go to.
type route struct {
	origin *Verifier
	// base is the copy. Its new files are staged under dir in top.
	base, top billy.Filesystem
	dir       string
	// local means that the copy is cheap to read, so that its old entries can be
	// held to what the journal newly says of them.
	local bool
}

// receiver stages one transfer. Until the stage is committed it has changed nothing.
type receiver struct {
	route
	TransferOptions
	ctx   context.Context
	stage *overlay.Stage
	// staged is the copy as it will be.
	staged *Store
	// remembered are the copy's settings so far, and settings the next.
	remembered, settings Mirror
	// old is the copy's journal so far, and state the origin's.
	old, state *journal.State
	offers     map[string]*pinned
	anchors    []anchorName
	// caches are the files that a mirror writes once it has committed.
	caches map[string][]byte
	// journalSize, if set, is how much of the journal to take, though that is past its pin.
	journalSize uint64
	// spare is what interrupted transfers staged, by shard.
	spare map[string][]sparePack
	// attached gives the size of each blob that an entry which was read names.
	attached map[objects.ID]int64
	// orphaned are the blobs of entries that were cut or pruned.
	orphaned    map[objects.ID]bool
	done, total uint64
	result      *Transfer
}

// receive stages a transfer. A failure is looked at again if the origin's journal
// has moved meanwhile, or if what an earlier transfer left may be to blame.
func receive(ctx context.Context, way route, home *Store, options TransferOptions) (*receiver, error) {
	var journalSize uint64
	for looks := 1; ; looks++ {
		before, err := way.origin.journalStamps()
		if err != nil {
			return nil, err
		}
		r := &receiver{route: way, TransferOptions: options, ctx: ctx, journalSize: journalSize, stage: overlay.NewStage(way.base, way.top, way.dir),
			offers: map[string]*pinned{}, caches: map[string][]byte{}, attached: map[objects.ID]int64{}, orphaned: map[objects.ID]bool{},
			result: &Transfer{Shards: []Advance{}, Removals: []Removal{}}}
		r.staged = home.Staging(r.stage)
		if err = r.findSpare(); err == nil {
			err = r.run()
		}
		if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrRefused) && !errors.Is(err, fault.ErrUnsupported) {
			return r, err // after a cut connection, the stage is the next transfer's spare
		}
		moved, stampErr := way.origin.movedSince(before)
		if failure := errors.Join(stampErr, overlay.RemoveTree(way.top, way.dir)); failure != nil {
			return nil, failure
		}
		if looks == maxLooks {
			return nil, err
		} else if len(r.spare) > 0 || moved {
			continue
		}
		// After a power cut the journal's pin may lag records that pinned entries rest on.
		theirs, replayErr := way.origin.replaySteadily()
		if replayErr != nil || journalSize > 0 || theirs.err() != nil || theirs.check.result.PinStatus != verdict.AheadOfPin {
			return nil, cmp.Or(replayErr, err)
		}
		journalSize = theirs.At.Size
	}
}

func (r *receiver) run() (err error) {
	if r.remembered, err = readMirror(r.base); err != nil && !disk.Missing(err) {
		return err
	}
	r.settings = Mirror{Origin: r.remembered.Origin, Keys: r.remembered.Keys, Kept: map[string][]verdict.Range{}}
	// Anchors and pins come before the journal, so that it knows every key and shard in them.
	if r.anchors, _, err = r.origin.listAnchors(); err != nil {
		return err
	}
	names, err := r.origin.namesOnDisk()
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = r.offerOf(names[i])
	}
	if err != nil {
		return err
	}
	for _, step := range []func() error{r.takeJournal, r.checkTrust, r.takeShards, r.takeBlobs, r.takeAnchors, r.applyRemovals, r.retakeBlobs, r.clearRollbacks} {
		if err := step(); err != nil {
			return err
		}
	}
	if r.noteLent(); len(r.settings.Kept) == 0 {
		r.settings.Kept = nil
	}
	if r.old.At.Size == 0 || !reflect.DeepEqual(r.remembered, r.settings) {
		return errors.Join(r.settings.write(r.stage), disk.WriteFile(r.stage, formatFile, []byte(formatText)))
	}
	return nil
}

// noteLent remembers where the origin left each shard that another source has moved.
func (r *receiver) noteLent() {
	if !r.Elsewhere || len(r.result.Shards)+len(r.remembered.OriginGave) == 0 {
		return
	}
	r.settings.OriginGave = map[string]uint64{}
	for _, moved := range r.result.Shards {
		r.settings.OriginGave[moved.Shard] = moved.From
	}
	maps.Copy(r.settings.OriginGave, r.remembered.OriginGave)
}

func (r *receiver) offerOf(shard string) (*pinned, error) {
	if o := r.offers[shard]; o != nil {
		return o, nil
	}
	have, err := r.pinned(shard)
	if err != nil {
		return nil, err
	}
	o, err := r.origin.readPinned(shard, have.Size == 0) // all of it, when the shard is first copied
	if err != nil {
		return nil, err
	}
	r.offers[shard] = &o
	r.total += o.last.Size - min(have.Size, o.last.Size)
	return &o, nil
}

// pinned returns how far the copy has come in a shard.
func (r *receiver) pinned(shard string) (journal.Mark, error) {
	line, err := pin.Last(r.stage, shard)
	if disk.Missing(err) {
		err = nil
	} else if errors.Is(err, fault.ErrDamaged) {
		err = r.copyDamaged(err)
	}
	return journal.Mark{Size: line.Size, Tip: line.Tip}, err
}

func (r *receiver) copyDamaged(cause error) error {
	return fault.Damaged("the copy in %s is damaged: %w", r.base.Root(), cause).WithHint("see how with dsm fsck, then make a new copy")
}

func (r *receiver) originDamaged(cause error) error {
	class := fault.Damaged
	if errors.Is(cause, fault.ErrUnsupported) {
		class = fault.Unsupported
	}
	return class("nothing was taken from %s: %s", r.origin.Dir(), cause.Error()).WithHint("see more by running dsm fsck in that repository")
}

func (r *receiver) takeJournal() error {
	have, err := r.ownJournal()
	if err != nil {
		return err
	}
	o, err := r.offerOf(journal.Shard)
	if err != nil {
		return err
	}
	identity, err := r.origin.firstEntry()
	if err != nil {
		return err
	}
	if have.Size > 0 && !identity.ID.IsZero() && identity.ID != r.old.Identity.ID {
		return fault.Refused("%s is not the repository that %s is a copy of: its identity is %s, not %s",
			r.origin.Dir(), r.base.Root(), identity.ID.Short(), r.old.Identity.ID.Short()).
			WithHint("it has been replaced, or the address is wrong; the copy is unchanged")
	}
	// The new journal must start with this, whatever the origin answered before.
	keep, start := have, have
	if err := r.compare(journal.Shard, have); err != nil {
		if start, err = r.followJournalCut(have, err); err != nil {
			return err
		}
		keep = journal.Mark{}
	}
	to := max(o.last.Size, start.Size, r.journalSize)
	if r.state = r.old; keep == have && to == have.Size && have.Size > 0 {
		if err := o.Err(journal.Shard); err != nil {
			return r.originDamaged(err)
		}
		return nil
	}
	r.state = journal.NewState()
	if err := r.extend(journalExtension(identity, r.state, start), 0, extension{have: have, keep: keep, to: to}); err != nil {
		return err
	}
	if r.state.Identity.ID.IsZero() {
		return r.originDamaged(errors.New("its journal is empty"))
	}
	return nil
}

func (r *receiver) ownJournal() (journal.Mark, error) {
	r.old = journal.NewState()
	format, err := disk.StampOf(r.base, formatFile)
	if err != nil || !format.Exists() {
		return journal.Mark{}, err
	}
	own, err := r.staged.replay(r.old, unbounded)
	if err == nil && own.err() != nil {
		err = r.copyDamaged(own.err())
	}
	r.staged.earlier = r.old
	return r.old.At, err
}

// checkTrust comes before any shard is read.
func (r *receiver) checkTrust() error {
	if _, distrust := trustIn(r.state, r.settings.Keys); distrust != nil {
		return fault.Refused("%s is not trusted: %s", r.origin.Dir(), distrust.Message).WithHint("%s", distrust.Hint)
	}
	if r.result.Origin = r.state.Identity.Origin; r.state.Identity.Signed {
		lineage := r.state.Lineage()
		if r.result.Key = lineage[len(lineage)-1]; len(r.settings.Keys) == 0 {
			r.settings.Keys = []keys.Public{r.result.Key}
		}
	}
	return nil
}

func (r *receiver) takeShards() error {
	names, err := r.staged.names(r.state)
	if err != nil {
		return err
	}
	for name, o := range r.offers {
		if _, known := slices.BinarySearch(names, name); !known && name != journal.Shard && o.last.Size > 0 {
			return r.originDamaged(fmt.Errorf("its journal does not record the creation of shard %q: it was rolled back, or the shard put there by hand", name))
		}
	}
	for _, name := range names {
		if _, err := r.offerOf(name); err != nil {
			return err
		}
	}
	if err := r.noteUnpinned(journal.Shard); err != nil {
		return err
	}
	// Every order that needs consent is named before any is refused.
	extensions := make([]extension, len(names))
	for i, name := range names {
		if extensions[i], err = r.plan(name); err != nil {
			return err
		}
	}
	if err := r.refuseUnconsented(); err != nil {
		return err
	}
	for i, name := range names {
		if err := r.takeShard(name, extensions[i]); err != nil {
			return err
		}
		if err := r.noteUnpinned(name); err != nil {
			return err
		}
	}
	return nil
}

// noteUnpinned tells of whole commits that stay behind, since they may have been acknowledged.
func (r *receiver) noteUnpinned(shard string) error {
	sc, err := r.origin.scopeOf(r.state, shard)
	if errors.Is(err, fault.ErrNotFound) {
		return nil
	}
	have, ownErr := r.pinned(shard)
	if err = errors.Join(err, ownErr); err == nil && sc.to > max(sc.pin.Size, have.Size) && sc.pin.Size == r.offers[shard].last.Size {
		r.result.Notes = append(r.result.Notes, fmt.Sprintf("shard %q goes on past its pin, and %s stayed behind: a write is under way, or after a crash %s needs dsm reconcile",
			shard, describe(seqRange{have.Size, sc.to}), r.origin.Dir()))
	}
	return err
}
