package mirror

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// conflict is the error of a transfer that has found one.
type conflict struct {
	verify.Conflict
	copyName string
	held     uint64
	theirs   objects.ID
}

// IsConflict reports whether a fetch failed on a rollback or a fork.
func IsConflict(err error) bool {
	_, is := errors.AsType[*conflict](err)
	return is
}

func (c *conflict) Unwrap() error { return fault.ErrDamaged }

func (c *conflict) Error() string {
	if c.Theirs == nil && c.Shard == journal.Shard && c.Offered.Size >= c.held {
		return fmt.Sprintf("%s is behind %s, as after a rollback: it is from before a truncation of the journal", c.Source, c.copyName)
	} else if c.Theirs == nil {
		return fmt.Sprintf("%s is behind %s, as after a rollback: shard %q has %d entries there, and %d in the copy",
			c.Source, c.copyName, c.Shard, c.Offered.Size, c.held)
	}
	return fmt.Sprintf("%s has forked from %s: entry %d of shard %q is %s there, and %s in the copy",
		c.Source, c.copyName, c.Ours.Seq, c.Shard, c.theirs.Short(), c.Ours.ID.Short())
}

// compare requires the origin to hold a prefix that the copy holds. It asks the
// origin's packs and not its pin, which may lag after a power cut.
func (r *receiver) compare(shard string, have journal.Mark) error {
	if have.Size == 0 {
		return nil
	}
	offered := journal.Mark{Size: r.offers[shard].Last.Size, Tip: r.offers[shard].Last.Tip}
	theirs, err := r.origin.Files.IDAt(shard, have.Size-1)
	switch {
	case err == nil && theirs == have.Tip:
		return nil
	case err == nil:
		return r.conflictAt(shard, have, offered, have.Size-1, true)
	case !errors.Is(err, fault.ErrDamaged):
		return err
	case offered.Size >= have.Size || len(r.offers[shard].Damage) > 0:
		return r.originDamaged(err)
	}
	ours, err := r.ownMark(shard, offered.Size)
	if err != nil {
		return err
	} else if ours != offered {
		return r.conflictAt(shard, have, offered, offered.Size-1, true)
	}
	return r.conflictAt(shard, have, offered, have.Size-1, false)
}

// compareToClaims is compare for a shard that the origin has pruned, so that a
// prune cannot do away with the entries that contradict its tombstone.
func (r *receiver) compareToClaims(shard string, have journal.Mark) error {
	claims := r.state.History(shard).Claims
	sealed := r.state.Shard(shard).Reached
	if have.Size > sealed.Size {
		return r.conflictAt(shard, have, sealed, have.Size-1, false)
	}
	for _, claim := range slices.Backward(claims) {
		if claim.Size > have.Size {
			continue
		}
		ours, err := r.ownMark(shard, claim.Size)
		if err != nil || ours == claim.Mark {
			return err
		}
		err = r.conflictAt(shard, have, claim.Mark, claim.Size-1, false)
		if c, ok := errors.AsType[*conflict](err); ok {
			return r.forkedByClaim(c, claim)
		}
		return err
	}
	return nil
}

// forkedByClaim gives a conflict the journal's record as the other side.
func (r *receiver) forkedByClaim(c *conflict, claim journal.Claim) error {
	record, err := r.staged.Reader().RecordAt(view.Scope{Shard: journal.Shard, Span: seqs.Span{From: 0, To: r.state.At.Size}}, claim.Record)
	if err != nil {
		return err
	}
	if c.Theirs, err = r.staged.Files().SignedRunAt(r.state.Identity, journal.Shard, claim.Record); err != nil {
		return err
	}
	c.Kind, c.Record, c.theirs = verify.KindFork, string(record.RawBody), claim.Tip
	return c
}

func (r *receiver) conflictAt(shard string, have, offered journal.Mark, seq uint64, forked bool) (err error) {
	identity := r.old.Identity
	c := &conflict{copyName: r.base.Root(), held: have.Size, Conflict: verify.Conflict{
		Schema: "dsm.conflict.v1", Kind: verify.KindRollback, Shard: shard, Identity: identity.ID, Source: r.origin.Dir(), Seen: r.staged.Files().Now(), Offered: offered,
	}}
	given, lent := r.remembered.OriginGave[shard]
	c.OfOrigin = new(!r.Elsewhere && (!lent || offered.Size < given))
	if c.Ours, err = r.staged.Files().SignedRunAt(identity, shard, seq); err != nil {
		return err
	} else if !forked {
		return c
	}
	if c.Theirs, err = r.origin.Files.SignedRunAt(identity, shard, seq); err != nil && !errors.Is(err, fault.ErrDamaged) {
		return err
	}
	// Anyone can serve other bytes. Only a key of the repository can fork it.
	if err != nil || c.Theirs.ID == c.Ours.ID || identity.Signed && !r.knows(c.Theirs.Key) {
		return r.originDamaged(fmt.Errorf("shard %q does not match the copy at entry %d, and no key of the repository signs the difference", shard, seq))
	}
	if stale, err := r.predatesJournalCut(shard, seq); err != nil {
		return err
	} else if stale {
		c.Theirs = nil
		return c
	}
	c.Kind, c.theirs = verify.KindFork, c.Theirs.ID
	return c
}

// predatesJournalCut reports whether the source's entry at seq is one that an admin
// has since cut from the journal, so that the source is only stale.
func (r *receiver) predatesJournalCut(shard string, seq uint64) (bool, error) {
	for _, cut := range r.old.History(journal.Shard).Cuts {
		if shard != journal.Shard || seq < cut.NewSize || r.offers[shard].Last.Size > cut.OldSize {
			continue
		}
		// The record of a cut directly follows what it leaves.
		record, err := r.ownMark(shard, cut.NewSize+1)
		if err != nil {
			return false, err
		}
		theirs, err := r.origin.Files.IDsOf(shard, seqs.Span{From: cut.NewSize - 1, To: cut.NewSize + 1})
		if err != nil || theirs[0] == cut.Left.Tip && theirs[1] != record.Tip {
			return err == nil, err
		}
	}
	return false, nil
}

func (r *receiver) knows(key keys.Public) bool {
	_, known := r.old.Key(key)
	if !known && r.state != nil {
		_, known = r.state.Key(key)
	}
	return known
}

// file names the proof after the copy's own entry, so an origin cannot fill the disk with proofs.
func (c *conflict) file() string {
	return path.Join(chain.ConflictsDir, fmt.Sprintf("%s-%s-%d.json", c.Shard, c.Kind, c.held))
}

// keep saves the proof in a copy.
func (c *conflict) keep(copied billy.Filesystem) error {
	text, err := json.MarshalIndent(c, "", "  ")
	stamp, stampErr := disk.StampOf(copied, c.file())
	// What the origin says is worth more than what a stale copy said before it.
	if err = errors.Join(err, stampErr, disk.MakeDir(copied, chain.ConflictsDir)); err == nil && (!stamp.Exists() || c.Kind == verify.KindRollback && *c.OfOrigin) {
		err = disk.WriteFile(copied, c.file(), append(text, '\n'))
	}
	return err
}

// refusal is the error of the transfer, given where the proof was to be saved and how that went.
func (c *conflict) refusal(proof string, unsaved error) error {
	if unsaved != nil {
		return fault.Damaged("%w; the proof could not be saved: %w", c, unsaved)
	}
	return fault.Damaged("%w", c).WithHint("the copy is unchanged, and the proof is in %s", proof)
}

// clearRollbacks stages the removal of the proofs that a source was only behind.
func (r *receiver) clearRollbacks() error {
	if r.Elsewhere && len(r.result.Shards) == 0 {
		return nil
	}
	return r.staged.Reader().EachProof(func(name string, c *verify.Conflict) error {
		if c == nil || c.Kind != verify.KindRollback {
			return nil
		}
		return r.stage.Remove(name)
	})
}
