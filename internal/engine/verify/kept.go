package verify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/verdict"
)

const keptSchema = "dsm.checkpoint.v1"

// KeptCheckpoint is a checkpoint that the verifier holds.
type KeptCheckpoint struct {
	Checkpoint *checkpoint.Checkpoint
	// Heads, if kept too, are proven to be in the checkpoint. They tell which
	// shards differ even when the journal has been rewritten with them.
	Heads  []*journal.Head
	proven []checkpoint.ProvenHead
}

// keptFile repeats the note's origin and size for scripts.
type keptFile struct {
	Schema string                  `json:"schema_version"`
	Origin string                  `json:"origin"`
	Size   uint64                  `json:"size"`
	Note   string                  `json:"note"`
	Heads  []checkpoint.ProvenHead `json:"heads"`
}

// NewKept checks that heads are in a checkpoint.
func NewKept(c *checkpoint.Checkpoint, proven ...checkpoint.ProvenHead) (*KeptCheckpoint, error) {
	kept := &KeptCheckpoint{Checkpoint: c, proven: proven}
	for _, p := range proven {
		head, err := p.Open(c)
		if err != nil {
			return nil, err
		}
		kept.Heads = append(kept.Heads, head)
	}
	return kept, nil
}

// Keep returns the checkpoint with each shard's last head in it.
func (a *Anchor) Keep() (*KeptCheckpoint, error) {
	heads, err := a.View.headsAt(a.Checkpoint.Size, a.Checkpoint.Size)
	if err != nil {
		return nil, err
	}
	proven, err := a.proveHeads(heads)
	if err != nil {
		return nil, err
	}
	return NewKept(a.Checkpoint, proven...)
}

// ParseKept reads a signed note, or what [KeptCheckpoint.MarshalJSON] gives.
func ParseKept(saved []byte) (*KeptCheckpoint, error) {
	var file keptFile
	isJSON := bytes.HasPrefix(bytes.TrimSpace(saved), []byte("{"))
	if !isJSON {
		file.Note = string(saved)
	} else if err := input.DecodeKnown(saved, &file); err != nil {
		return nil, fault.Invalid("not a checkpoint: %w", err)
	} else if file.Schema != keptSchema {
		return nil, fault.Invalid("not a checkpoint: want what `dsm checkpoint` prints, with or without --json")
	}
	c, err := checkpoint.ParseSaved([]byte(file.Note))
	if err != nil {
		return nil, err
	}
	if isJSON && (file.Origin != c.Origin || file.Size != c.Size) {
		return nil, fault.Damaged("the checkpoint's origin and size are not those of its signed note")
	}
	return NewKept(c, file.Heads...)
}

// MarshalJSON returns the form dsm.checkpoint.v1.
func (k *KeptCheckpoint) MarshalJSON() ([]byte, error) {
	return json.Marshal(keptFile{keptSchema, k.Checkpoint.Origin, k.Checkpoint.Size, string(k.Checkpoint.Note()), k.proven})
}

// proveHeads returns the heads with their proofs, in the same order.
func (a *Anchor) proveHeads(heads []shardHead) ([]checkpoint.ProvenHead, error) {
	proven, index := make([]checkpoint.ProvenHead, len(heads)), map[uint64]int{}
	for i, head := range heads {
		index[head.record] = i
	}
	// Neighbours in the journal share a block, and a tile of the tree.
	for left := slices.Sorted(maps.Keys(index)); len(left) > 0; {
		n, _ := slices.BinarySearch(left, left[0]+1<<merkle.TileHeight)
		for r, err := range a.View.records(chain.Picking(left[:n])) {
			if err != nil {
				return nil, err
			}
			proof, err := a.View.Tree.Inclusion(r.Seq, a.Checkpoint.Size)
			if err != nil {
				return nil, err
			}
			proven[index[r.Seq]] = checkpoint.ProvenHead{Entry: string(r.Entry.AppendJSON(nil)), Body: string(r.RawBody), Proof: proof}
			delete(index, r.Seq)
		}
		left = left[n:]
	}
	if len(index) > 0 {
		return nil, view.ErrUnsteady
	}
	return proven, nil
}

const forkHint = "keep the checkpoint and this copy: together they are the evidence"

// trustPolicy adds the keys of a policy's log lines to the verifier's.
func (v *verification) trustPolicy() (refusal error) {
	listed, refusal := v.options.Outside.Policy.KeysOf(v.journal.Identity.Origin)
	v.options.Keys = slices.Concat(v.options.Keys, listed)
	return refusal
}

// anchoredReport is report, held to the stored checkpoints and to a kept one.
func (v *verification) anchoredReport(ctx context.Context, shards []*verdict.Shard, list AnchorList) (*verdict.Report, error) {
	refusal := v.trustPolicy()
	sound := v.journal.Err() == nil
	report := v.report(shards)
	if !sound || list.empty() && v.options.Against == nil && v.options.Outside == (Believed{}) {
		return report, nil
	}
	if refusal != nil {
		report.Fail(verdict.Untrusted, verdict.Finding{Code: "untrusted_key", Message: refusal.Error()})
	}
	proven := v.s.viewOf(v.journal)
	found, err := proven.survey(list, v.options.Outside, v.options.EveryAnchor)
	if err == nil && v.options.Against != nil {
		err = proven.holdTo(v.options.Against, v.options, report, &found)
	}
	if err != nil {
		return nil, err
	}
	found.addTo(report, v.options)
	for _, r := range report.AllShards() {
		if report.Status = report.Status.Worse(r.Status); r.Status == verdict.OK {
			r.Witnessed, r.Timestamped = found.witnessed.of(r.ID), found.timestamped.of(r.ID)
			v.options.Outside.noteShortfall(r)
		}
	}
	return report, v.askWitnesses(ctx, report, &heldJournal{view: proven, list: list, cosigned: found.witnessed.anchor})
}

func (found *survey) addTo(report *verdict.Report, options Options) {
	const maxNotes = 100
	for _, f := range found.findings {
		if options.EveryAnchor || f.Code == codeContradicted {
			report.Fail(verdict.Tampered, f)
		} else { // the entries do not depend on it
			found.notes = append(found.notes, f)
		}
	}
	report.Notes = append(report.Notes, found.notes[:min(len(found.notes), maxNotes)]...)
	if policy := options.Outside.Policy; policy != nil && policy.NeedsWitnesses() && options.Against == nil && found.witnessed.anchor == nil {
		report.Fail(verdict.Untrusted, verdict.Finding{Code: "no_quorum", Hint: "dsm anchor witness --policy FILE",
			Message: "no stored checkpoint has the cosignatures that the policy asks for"})
	}
	if options.Outside.Roots == nil {
		return
	}
	if found.timestamped.anchor == nil {
		report.Fail(verdict.Untrusted, verdict.Finding{Code: "no_timestamp", Hint: "dsm anchor timestamp --url URL --roots FILE",
			Message: "no stored checkpoint has a timestamp that chains to the given roots"})
	} else {
		report.Notes = append(report.Notes, verdict.Finding{Code: "revocation_unchecked",
			Message: "whether the timestamp authority's certificate was revoked has not been checked"})
	}
}

// holdTo compares the repository with a kept checkpoint.
func (v *Journal) holdTo(kept *KeptCheckpoint, options Options, report *verdict.Report, found *survey) error {
	c, heads := kept.Checkpoint, kept.Heads
	contradiction := v.contradiction(c)
	if contradiction == nil {
		standing, err := v.headsAt(c.Size, c.Size)
		if err != nil {
			return err
		}
		heads = make([]*journal.Head, len(standing))
		for i := range standing {
			heads[i] = &standing[i].Head
		}
		v.judgeKept(c, options.Outside, report, found)
	} else {
		report.Journal.Fail(verdict.Tampered, verdict.Finding{Code: codeContradicted, Message: contradiction.Error(), Hint: forkHint})
	}
	for _, r := range report.Shards {
		if contradiction != nil && heads == nil && r != report.Journal {
			r.Fail(verdict.Tampered, verdict.Finding{Code: codeContradicted, Hint: "a checkpoint kept with --json also tells which shards differ",
				Message: fmt.Sprintf("the head of %q in the checkpoint is gone with the journal, so the shard may have been rolled back or rewritten", r.ID)})
		}
	}
	for _, head := range heads {
		if len(options.Shards) == 0 || slices.Contains(options.Shards, head.Shard) {
			if err := v.holdToHead(head, report); err != nil {
				return err
			}
		}
	}
	if report.Against = c.Size; contradiction == nil {
		report.Scope = fmt.Sprintf("This shows integrity, never that the content is true or complete. The repository was compared with a checkpoint "+
			"of %d journal entries. What was recorded after that could still have been rolled back, or rewritten by a key's holder.", c.Size)
	}
	return nil
}

// judgeKept checks the signatures on a kept checkpoint that the journal extends.
func (v *Journal) judgeKept(c *checkpoint.Checkpoint, outside Believed, report *verdict.Report, found *survey) {
	if _, known := v.signerOf(c); !known {
		report.Fail(verdict.Untrusted, verdict.Finding{Code: "checkpoint_unsigned", Message: "no admin key of this repository has signed the checkpoint"})
	}
	if outside.Policy == nil {
		return
	}
	switch cosignatures, quorum, err := outside.Policy.Judge(c); {
	case err != nil:
		report.Fail(verdict.Untrusted, verdict.Finding{Code: "no_quorum", Message: err.Error()})
	case !quorum:
		report.Fail(verdict.Untrusted, verdict.Finding{Code: "no_quorum", Hint: "keep the note that this prints: dsm anchor witness --policy FILE",
			Message: fmt.Sprintf("%d of the policy's witnesses have cosigned the checkpoint, which is not its quorum", len(cosignatures))})
	case found.witnessed.anchor == nil || found.witnessed.extent.Checkpoint < c.Size:
		found.witnessed = reach{}
		found.witnessed.offer(&Anchor{Checkpoint: c, Holds: true, View: v}, outside.Witnessed(c, nil))
	}
}

// holdToHead fails a shard that does not start with what a head names.
func (v *Journal) holdToHead(head *journal.Head, report *verdict.Report) error {
	i := slices.IndexFunc(report.Shards, func(r *verdict.Shard) bool { return r.ID == head.Shard })
	if i < 0 {
		i = len(report.Shards)
		report.Add(verdict.NewShard(head.Shard, report.Trust))
	}
	r, history := report.Shards[i], v.History(head.Shard)
	finding := verdict.Finding{Code: "forked", Seq: new(head.Size - 1), Hint: forkHint}
	switch {
	case r.Total+r.PrunedRest < head.Size:
		finding.Code, finding.Seq = "rolled_back", new(r.Total)
		finding.Message = fmt.Sprintf("the checkpoint covers %d entries of %q, and only %d remain", head.Size, r.ID, r.Total)
	case r.Pruned || r.Total < head.Size:
		if slices.ContainsFunc(history.Claims, func(c journal.Claim) bool { return c.Mark == head.Mark }) {
			return nil
		}
		finding.Message = fmt.Sprintf("%q is pruned, and the journal does not hold the head of it that the checkpoint has", r.ID)
	default:
		tip, err := v.S.Files.IDAt(r.ID, head.Size-1)
		if errors.Is(err, fault.ErrDamaged) && r.Status != verdict.OK {
			return nil
		} else if err != nil || tip == head.Tip {
			return err
		}
		finding.Message = fmt.Sprintf("the first %d entries of %q are not the ones in the checkpoint, which end with %s", head.Size, r.ID, head.Tip)
	}
	if slices.ContainsFunc(history.Cuts, func(cut journal.Cut) bool { return cut.NewSize < head.Size }) {
		finding.Message += "; a truncation is on record"
	}
	r.Fail(verdict.Tampered, finding)
	return nil
}
