package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// route says where entries come from and go to.
type route struct {
	origin *verify.Reader
	// base is the copy. Its new files are staged under dir in top.
	base, top billy.Filesystem
	dir       string
	// local means that the copy is cheap to read, so that its old entries can be
	// held to what the journal newly says of them.
	local bool
	// keeper, if set, has the state of the copy's journal as of this user's last transfer.
	keeper *local.Keeper
}

// receiver stages one transfer. Until the stage is committed it has changed nothing.
type receiver struct {
	route
	TransferOptions
	ctx   context.Context
	stage *overlay.Stage
	// staged is the copy as it will be.
	staged *store.Store
	// remembered are the copy's settings so far, and settings the next.
	remembered, settings view.MirrorSettings
	// old is the copy's journal so far, and state the origin's.
	old, state *journal.State
	// kept is where the keeper's state ended, if that was of use.
	kept    journal.Mark
	offers  map[string]*chain.Pinned
	anchors verify.AnchorList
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
func receive(ctx context.Context, way route, home *store.Store, options TransferOptions) (*receiver, error) {
	var journalSize uint64
	if home.Reader().Memory.Dir != "" {
		way.keeper = local.KeeperOfCopy(way.base.Root(), false)
	}
	for looks := 1; ; looks++ {
		before, err := view.JournalStamps(way.origin.Files)
		if err != nil {
			return nil, err
		}
		r := &receiver{route: way, TransferOptions: options, ctx: ctx, journalSize: journalSize, stage: overlay.NewStage(way.base, way.top, way.dir),
			offers: map[string]*chain.Pinned{}, caches: map[string][]byte{}, attached: map[objects.ID]int64{}, orphaned: map[objects.ID]bool{},
			result: &Transfer{Shards: []Advance{}, Removals: []Removal{}}}
		r.staged = home.Staging(r.stage)
		if err = r.findSpare(); err == nil {
			err = r.run()
		}
		if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrRefused) && !errors.Is(err, fault.ErrUnsupported) {
			return r, err // after a cut connection, the stage is the next transfer's spare
		}
		moved, stampErr := way.origin.MovedSince(before)
		if failure := errors.Join(stampErr, overlay.RemoveTree(way.top, way.dir)); failure != nil {
			return nil, failure
		}
		if looks == view.MaxLooks {
			return nil, err
		} else if len(r.spare) > 0 || moved {
			continue
		}
		// After a power cut the journal's pin may lag records that pinned entries rest on.
		theirs, replayErr := way.origin.ReplaySteadily()
		if replayErr != nil || journalSize > 0 || theirs.Err() != nil || theirs.Check.Result.PinStatus != verdict.AheadOfPin {
			return nil, cmp.Or(replayErr, err)
		}
		journalSize = theirs.At.Size
	}
}

func (r *receiver) run() (err error) {
	if r.remembered, err = view.ReadMirror(r.base); err != nil && !disk.Missing(err) {
		return err
	}
	r.settings = view.MirrorSettings{Origin: r.remembered.Origin, Keys: r.remembered.Keys, Kept: map[string][]verdict.Range{}}
	// Anchors and pins come before the journal, so that it knows every key and shard in them.
	if r.anchors, err = r.origin.ListAnchors(); err != nil {
		return err
	}
	names, err := r.origin.Files.NamesOnDisk()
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
		return errors.Join(r.settings.Write(r.stage), disk.WriteFile(r.stage, chain.FormatFile, []byte(chain.FormatText)))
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

func (r *receiver) offerOf(shard string) (*chain.Pinned, error) {
	if o := r.offers[shard]; o != nil {
		return o, nil
	}
	have, err := r.pinned(shard)
	if err != nil {
		return nil, err
	}
	o, err := r.origin.Files.ReadPinned(shard, have.Size == 0) // all of it, when the shard is first copied
	if err != nil {
		return nil, err
	}
	r.offers[shard] = &o
	r.total += o.Last.Size - min(have.Size, o.Last.Size)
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
	identity, err := r.origin.Files.FirstEntry()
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
	to := max(o.Last.Size, start.Size, r.journalSize)
	if r.state = r.old; keep == have && to == have.Size && have.Size > 0 {
		if err := o.Err(journal.Shard); err != nil {
			return r.originDamaged(err)
		}
		return nil
	}
	if r.state = journal.NewState(); keep.Size > 0 {
		r.state = r.old.Clone()
	}
	if err := r.extend(chain.JournalExtension(identity, r.state, start), max(keep.Size, 1)-1, extension{have: have, keep: keep, to: to}); err != nil {
		return err
	}
	if r.state.Identity.ID.IsZero() {
		return r.originDamaged(errors.New("its journal is empty"))
	}
	return nil
}

func (r *receiver) ownJournal() (journal.Mark, error) {
	r.old = journal.NewState()
	format, err := disk.StampOf(r.base, chain.FormatFile)
	if err != nil || !format.Exists() {
		return journal.Mark{}, err
	}
	own, err := r.replayOwn()
	if err != nil {
		return journal.Mark{}, err
	} else if own.Err() != nil {
		return own.At, r.copyDamaged(own.Err())
	}
	r.old, r.staged.Reader().Earlier = own.State, own.State
	return r.old.At, nil
}

// replayOwn goes on from the state that this user has kept, if the copy still holds its tip.
func (r *receiver) replayOwn() (*view.Replayed, error) {
	if r.keeper != nil {
		if kept := journal.ParseSnapshot(r.keeper.Journal()); kept != nil && !kept.Forgetful {
			at := kept.At
			if own, err := r.staged.Reader().Replay(kept, seqs.Unbounded); err != nil || own.Err() == nil {
				r.kept = at
				return own, err
			}
		}
	}
	return r.staged.Reader().Replay(journal.NewState(), seqs.Unbounded)
}

// keepJournal spares this user's next transfer, and their readers of a mirror, a replay.
// It comes after the commit, and a failure costs only time.
func (r *receiver) keepJournal(home *store.Store) {
	if home.Reader().Memory.Dir == "" || r.kept == r.state.At {
		return
	}
	if keeper := local.KeeperOfCopy(r.base.Root(), true); keeper != nil {
		if snapshot, err := r.state.Snapshot(); err == nil {
			_ = keeper.KeepJournal(snapshot)
		}
	}
}

// checkTrust comes before any shard is read.
func (r *receiver) checkTrust() error {
	if _, distrust := view.TrustIn(r.state, r.settings.Keys); distrust != nil {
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
	names, err := view.Names(r.staged.Files(), r.state)
	if err != nil {
		return err
	}
	for name, o := range r.offers {
		if _, known := slices.BinarySearch(names, name); !known && name != journal.Shard && o.Last.Size > 0 {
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
	sc, err := r.origin.ScopeOf(r.state, shard)
	if errors.Is(err, fault.ErrNotFound) {
		return nil
	}
	have, ownErr := r.pinned(shard)
	if err = errors.Join(err, ownErr); err == nil && sc.To > max(sc.Pin.Size, have.Size) && sc.Pin.Size == r.offers[shard].Last.Size {
		r.result.Notes = append(r.result.Notes, fmt.Sprintf("shard %q goes on past its pin, and %s stayed behind: a write is under way, or after a crash %s needs dsm reconcile",
			shard, seqs.Describe(seqs.Span{From: have.Size, To: sc.To}), r.origin.Dir()))
	}
	return err
}

// peaksFile holds the roots of the perfect subtrees under a shard's last head, so
// that a fetch checks the next head without hashing the shard again. It has no
// checksum: it is used only if it gives the root that the journal has signed.
func peaksFile(shard string) string { return path.Join(chain.CacheDir, "peaks", shard) }

// treeAt returns the tree of a head that the copy has checked, or nil.
func (r *receiver) treeAt(shard string, head journal.Claim) *merkle.Tree {
	peaks, _ := disk.ReadFile(r.base, peaksFile(shard), int64(64*verify.HashSize))
	if tree := merkle.Resume(head.Size, peaks); tree != nil && tree.Root() == head.Root {
		return tree
	}
	return nil
}
