package store

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	kindRollback = "rollback"
	kindFork     = "fork"
)

// conflictProof is the proof that a source contradicted its copy.
type conflictProof struct {
	Schema   string     `json:"schema_version"`
	Kind     string     `json:"kind"`
	Shard    string     `json:"shard_id"`
	Identity objects.ID `json:"identity"`
	Source   string     `json:"source"`
	Seen     time.Time  `json:"seen"`
	// OfOrigin says whether the mirror's own origin has gone back on what it gave.
	OfOrigin *bool `json:"of_origin,omitempty"`
	// Offered is the source's pin.
	Offered journal.Mark `json:"offered"`
	// Ours and Theirs start at one seq, unless the source has pruned the shard:
	// Theirs then starts at the journal record that names Offered. A rollback has no Theirs.
	Ours   *signedRun `json:"ours"`
	Theirs *signedRun `json:"theirs,omitempty"`
	// Record is the body of that journal record.
	Record string `json:"record,omitempty"`
}

// conflict is the error of a transfer that has found one.
type conflict struct {
	conflictProof
	copyName string
	held     uint64
	theirs   objects.ID
}

// signedRun is entries, without their bodies, up to the next signature.
type signedRun struct {
	Seq uint64     `json:"seq"`
	ID  objects.ID `json:"id"`
	// Entries are the exact bytes that were hashed.
	Entries []string `json:"entries"`
	// These three are absent if nothing signs the run.
	Key       keys.Public `json:"key,omitzero"`
	Message   string      `json:"message,omitempty"`
	Signature string      `json:"signature,omitempty"`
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
	offered := journal.Mark{Size: r.offers[shard].last.Size, Tip: r.offers[shard].last.Tip}
	theirs, err := r.origin.idAt(shard, have.Size-1)
	switch {
	case err == nil && theirs == have.Tip:
		return nil
	case err == nil:
		return r.conflictAt(shard, have, offered, have.Size-1, true)
	case !errors.Is(err, fault.ErrDamaged):
		return err
	case offered.Size >= have.Size || len(r.offers[shard].damage) > 0:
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
	record, err := r.staged.recordAt(scope{shard: journal.Shard, seqRange: seqRange{0, r.state.At.Size}}, claim.Record)
	if err != nil {
		return err
	}
	if c.Theirs, err = r.staged.signedRunAt(r.state.Identity, journal.Shard, claim.Record); err != nil {
		return err
	}
	c.Kind, c.Record, c.theirs = kindFork, string(record.RawBody), claim.Tip
	return c
}

func (r *receiver) conflictAt(shard string, have, offered journal.Mark, seq uint64, forked bool) (err error) {
	identity := r.old.Identity
	c := &conflict{copyName: r.base.Root(), held: have.Size, conflictProof: conflictProof{
		Schema: "dsm.conflict.v1", Kind: kindRollback, Shard: shard, Identity: identity.ID, Source: r.origin.Dir(), Seen: r.staged.Now(), Offered: offered,
	}}
	given, lent := r.remembered.OriginGave[shard]
	c.OfOrigin = new(!r.Elsewhere && (!lent || offered.Size < given))
	if c.Ours, err = r.staged.signedRunAt(identity, shard, seq); err != nil {
		return err
	} else if !forked {
		return c
	}
	if c.Theirs, err = r.origin.signedRunAt(identity, shard, seq); err != nil && !errors.Is(err, fault.ErrDamaged) {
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
	c.Kind, c.theirs = kindFork, c.Theirs.ID
	return c
}

// predatesJournalCut reports whether the source's entry at seq is one that an admin
// has since cut from the journal, so that the source is only stale.
func (r *receiver) predatesJournalCut(shard string, seq uint64) (bool, error) {
	for _, cut := range r.old.History(journal.Shard).Cuts {
		if shard != journal.Shard || seq < cut.NewSize || r.offers[shard].last.Size > cut.OldSize {
			continue
		}
		// The record of a cut directly follows what it leaves.
		record, err := r.ownMark(shard, cut.NewSize+1)
		if err != nil {
			return false, err
		}
		theirs, err := r.origin.idsOf(shard, seqRange{cut.NewSize - 1, cut.NewSize + 1})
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

// signedRunAt reads the entry at seq and those after it in its block, up to a valid signature.
func (s *Files) signedRunAt(identity journal.Identity, shard string, seq uint64) (*signedRun, error) {
	d := &decoding{shard: shard, identity: identity.ID, keepLines: true}
	for pc := range s.fetch(shard, whole(seqRange{seq, seq + 1}), false) {
		pc.want.to = unbounded
		f := d.decodeAll([]piece{pc})[0]
		if f.err != nil {
			return nil, f.err
		} else if f.damage != "" {
			break
		}
		run, rest := &signedRun{Seq: seq, ID: f.links[0].id}, f.lines
		for at := f.block.First; at < f.end() && run.Signature == ""; at++ {
			var entry []byte
			entry, rest = cutLine(rest)
			if _, rest = cutLine(rest); at < seq {
				continue
			}
			l := f.links[at-seq]
			if l.defects&(malformed|unlinked) != 0 {
				break
			}
			run.Entries = append(run.Entries, string(entry))
			for i, signature := range f.signatures {
				if signature.Last == at && f.valid[i] {
					run.Key, _ = keys.ParsePublic(l.key) // it has verified
					run.Message = string(journal.CommitMessage(identity.ID, shard, signature.First, at, l.id))
					run.Signature = hex.EncodeToString(signature.Bytes[:])
				}
			}
			if !identity.Signed {
				break
			}
		}
		return run, nil
	}
	return nil, fault.Damaged("entry %d of shard %q cannot be read", seq, shard)
}
