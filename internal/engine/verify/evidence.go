package verify

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/verdict"
)

// Believed says whose evidence a verifier believes. Without a policy, or without
// roots, the repository's word is taken for who the witnesses or authorities are.
type Believed struct {
	Policy *checkpoint.Policy
	Roots  *x509.CertPool
	// AtHome says that a repository which is read from afar is the home, where to be behind a witness is a rollback.
	AtHome bool
	// Silence, if set, is shared by the checks of many repositories.
	Silence *witness.Silence
}

// Witnessed describes an anchor's cosignatures, or is nil unless they count.
// Its time is the latest of theirs, and it leaves the entries to the caller.
func (o Believed) Witnessed(c *checkpoint.Checkpoint, stored []checkpoint.Cosignature) *verdict.Extent {
	extent := &verdict.Extent{Checkpoint: c.Size, Trust: verdict.TrustRepository}
	if o.Policy != nil {
		var quorum bool
		if stored, quorum, _ = o.Policy.Judge(c); !quorum {
			return nil
		}
		extent.Trust = verdict.TrustPinned
	}
	if len(stored) == 0 {
		return nil
	}
	for _, cosignature := range stored {
		if extent.By = append(extent.By, cosignature.Witness.Name()); cosignature.Time.After(extent.Time) {
			extent.Time = cosignature.Time
		}
	}
	slices.Sort(extent.By)
	return extent
}

// Timestamped is [Believed.Witnessed] for the earliest of the tokens that count.
func (o Believed) Timestamped(c *checkpoint.Checkpoint, tokens []*tsa.Token) (extent *verdict.Extent) {
	trust := verdict.TrustRepository
	if o.Roots != nil {
		trust = verdict.TrustPinned
	}
	for _, token := range tokens {
		if (extent == nil || token.Time.Before(extent.Time)) && (o.Roots == nil || token.ChainsTo(o.Roots) == nil) {
			extent = &verdict.Extent{Checkpoint: c.Size, Time: token.Time, By: []string{token.Authority}, Trust: trust}
		}
	}
	return extent
}

// noteShortfall names the entries that the evidence asked for does not reach.
func (o Believed) noteShortfall(r *verdict.Shard) {
	note := func(code, lacking string, extent *verdict.Extent) {
		if reached := cmp.Or(extent, new(verdict.Extent)).Entries; reached < r.Total && r.ID != journal.Shard {
			r.Note(verdict.Finding{Code: code, Seq: &reached, Message: fmt.Sprintf("no %s covers %s", lacking, seqs.Describe(seqs.Span{From: reached, To: r.Total}))})
		}
	}
	if o.Policy != nil && o.Policy.NeedsWitnesses() {
		note("not_witnessed", "quorum of witnesses", r.Witnessed)
	}
	if o.Roots != nil {
		note("not_timestamped", "timestamp", r.Timestamped)
	}
}

// reach is the largest anchor whose evidence of one kind counts.
type reach struct {
	anchor *Anchor
	extent *verdict.Extent
}

func (r *reach) offer(a *Anchor, extent *verdict.Extent) {
	if r.anchor == nil && extent != nil {
		r.anchor, r.extent = a, extent
	}
}

// of returns how far the evidence reaches into a shard, or nil.
func (r reach) of(shard string) *verdict.Extent {
	if r.anchor == nil || r.anchor.Covers(shard) == 0 {
		return nil
	}
	extent := *r.extent
	extent.Entries = r.anchor.Covers(shard)
	return &extent
}

// survey is what the stored anchors show.
type survey struct {
	witnessed, timestamped reach
	findings, notes        []verdict.Finding
}

// survey opens every anchor, or only those needed to find the largest that
// holds, the largest witnessed and the largest timestamped.
func (v *Journal) survey(list AnchorList, outside Believed, every bool) (found survey, err error) {
	held := false
	// The newest of each kind is loose, so a roll is needed only if that will not do.
	unroll := func() bool {
		return every || !held || len(found.findings) > 0 ||
			outside.Policy != nil && found.witnessed.anchor == nil || outside.Roots != nil && found.timestamped.anchor == nil
	}
	for name, err := range v.S.anchorNames(list, unroll) {
		if err != nil {
			return found, err
		}
		needed := !held || found.witnessed.anchor == nil && name.has(cosignatureExt) || found.timestamped.anchor == nil && name.has(tokenExt)
		if !every && !needed {
			continue
		}
		a, err := v.Open(name)
		if err != nil {
			return found, err
		}
		if found.findings = append(found.findings, a.Findings...); a.Superseded {
			found.notes = append(found.notes, verdict.Finding{Code: "checkpoint_superseded", File: name.place(name.Path()),
				Message: "the journal was truncated after this checkpoint; whoever kept or cosigned it will see a fork"})
		}
		if a.Holds {
			held = true
			found.witnessed.offer(a, outside.Witnessed(a.Checkpoint, a.Cosignatures))
			found.timestamped.offer(a, outside.Timestamped(a.Checkpoint, a.Tokens))
		}
	}
	return found, nil
}

// AddExtents says how far each shard is witnessed and timestamped, on the
// repository's word. It says nothing if the journal does not verify.
func (rd *Reader) AddExtents(infos []view.ShardInfo) error {
	list, err := rd.ListAnchors()
	if err != nil || list.empty() {
		return err
	}
	r, err := rd.RecentJournal()
	if err != nil || r.Err() != nil {
		return err
	}
	proven := rd.viewOf(r)
	found, err := proven.survey(list, Believed{}, false)
	if err != nil {
		return err
	}
	checkpointed, err1 := proven.covered(r.At.Size)
	witnessed, err2 := proven.extents(found.witnessed)
	timestamped, err3 := proven.extents(found.timestamped)
	problem := ""
	if err = cmp.Or(err1, err2, err3); errors.Is(err, fault.ErrDamaged) {
		problem, err = err.Error(), nil
	}
	if i := slices.IndexFunc(found.findings, func(f verdict.Finding) bool { return f.Code == codeContradicted }); i >= 0 {
		problem = found.findings[i].File + ": " + found.findings[i].Message
	}
	for i := range infos {
		info := &infos[i]
		info.Checkpointed, info.Witnessed, info.Timestamped = checkpointed[info.Name], witnessed[info.Name], timestamped[info.Name]
		info.Problem = cmp.Or(info.Problem, problem)
	}
	return err
}

// covered is [Anchor.Covers] for every shard and a checkpoint of some size, in a journal that may be resumed.
func (v *Journal) covered(size uint64) (map[string]uint64, error) {
	heads, err := v.headsAt(size, seqs.Unbounded)
	sizes := map[string]uint64{}
	for _, head := range heads {
		sizes[head.Shard] = head.Size
	}
	return sizes, err
}

func (v *Journal) extents(r reach) (map[string]*verdict.Extent, error) {
	if r.anchor == nil {
		return nil, nil
	}
	sizes, err := v.covered(r.anchor.Checkpoint.Size)
	extents := map[string]*verdict.Extent{}
	for shard, size := range sizes {
		extents[shard] = new(*r.extent)
		extents[shard].Entries = size
	}
	return extents, err
}

// askWitnesses holds a report to what the policy's witnesses have seen by now, which
// no stored cosignature can show.
func (v *verification) askWitnesses(ctx context.Context, report *verdict.Report, held *heldJournal) error {
	outside := v.options.Outside
	if outside.Policy == nil || !outside.Policy.NeedsWitnesses() && len(outside.Policy.Reachable()) == 0 {
		return nil
	}
	report.Witnesses = new(verdict.Witnesses)
	for _, r := range report.Shards {
		if r.ID != journal.Shard && outside.Policy.NeedsWitnesses() {
			report.Witnesses.Unwitnessed += r.Total - min(r.Total, cmp.Or(r.Witnessed, new(verdict.Extent)).Entries)
		}
	}
	witnesses := outside.Policy.Reachable()
	report.Witnesses.Answers = make([]verdict.WitnessAnswer, len(witnesses))
	var group sync.WaitGroup
	for i, w := range witnesses {
		group.Go(func() {
			report.Witnesses.Answers[i] = held.consult(ctx, w, outside.Silence, outside.AtHome || v.s.IsHome())
		})
	}
	group.Wait()
	for _, answer := range report.Witnesses.Answers {
		message := fmt.Sprintf("%s: %s", answer.Witness, answer.Message)
		switch answer.Outcome {
		case verdict.WitnessFork:
			report.Fail(verdict.Tampered, verdict.Finding{Code: "witness_fork", Message: message, Hint: witnessHint})
		case verdict.WitnessRollback:
			report.Fail(verdict.Tampered, verdict.Finding{Code: "witness_rollback", Message: message, Hint: witnessHint})
		}
	}
	return ctx.Err()
}

const witnessHint = "keep this copy, and compare it with a mirror or a kept checkpoint: dsm verify --against FILE"

// heldJournal is a journal and its checkpoints as a [witness.Copy].
type heldJournal struct {
	mu   sync.Mutex
	view *Journal
	list AnchorList
	// cosigned is the last checkpoint with a quorum, if there is one.
	cosigned *Anchor
}

func (h *heldJournal) consult(ctx context.Context, w checkpoint.Witness, silence *witness.Silence, home bool) verdict.WitnessAnswer {
	size, err := witness.Consult(ctx, w, h, silence)
	// A checkpoint is stored before a witness sees it, so a home that was only overtaken has it by now.
	for looks := 1; home && errors.Is(err, witness.ErrRollback); looks++ {
		if h = h.reread(); h == nil {
			break
		}
		size, err = witness.Consult(ctx, w, h, silence)
		home = looks < view.MaxLooks // one that keeps growing is judged as a copy is
	}
	answer := verdict.WitnessAnswer{Witness: w.Name, Checkpoint: size}
	switch {
	case err == nil:
		answer.Outcome = verdict.WitnessAgrees
		return answer
	case errors.Is(err, witness.ErrFork):
		answer.Outcome = verdict.WitnessFork
	case errors.Is(err, witness.ErrRollback) && home:
		answer.Outcome = verdict.WitnessRollback
	case errors.Is(err, witness.ErrRollback):
		answer.Outcome = verdict.WitnessAhead
	default:
		answer.Outcome, answer.Checkpoint = verdict.WitnessUnavailable, 0
	}
	answer.Message = err.Error()
	return answer
}

// reread returns the journal as it is now, if that has grown by a checkpoint, or else nil.
func (h *heldJournal) reread() *heldJournal {
	h.mu.Lock()
	defer h.mu.Unlock()
	list, proven, err := h.view.S.AnchorsAndJournal(h.view.S.Journal)
	if err != nil || list.largest() <= h.list.largest() || proven.MustExtend(h.view.At) != nil {
		return nil
	}
	return &heldJournal{view: proven, list: list}
}

func (h *heldJournal) Origin() string { return h.view.Identity.Origin }

func (h *heldJournal) Shown() (shown []*checkpoint.Checkpoint) {
	latest := h.largest(func(uint64) bool { return true })
	if h.cosigned != nil {
		shown = append(shown, h.cosigned.Checkpoint)
	}
	if latest != nil && (h.cosigned == nil || latest.Size >= h.cosigned.Checkpoint.Size) {
		shown = append(shown, latest)
	}
	return shown
}

func (h *heldJournal) At(size uint64) *checkpoint.Checkpoint {
	return h.largest(func(other uint64) bool { return other == size })
}

// largest returns the largest stored checkpoint that holds and has a wanted size, or nil.
func (h *heldJournal) largest(wanted func(size uint64) bool) *checkpoint.Checkpoint {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, err := range h.view.S.anchorNames(h.list, always) {
		if err != nil || !wanted(name.Size) {
			continue
		}
		if a, err := h.view.Open(name.bare()); err == nil && a.Holds {
			return a.Checkpoint
		}
	}
	return nil
}

func (h *heldJournal) Compare(c *checkpoint.Checkpoint) (reaches, agrees bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return c.Size <= h.view.At.Size, h.view.contradiction(c) == nil
}

func (h *heldJournal) Prove(from, to uint64) (merkle.Proof, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.view.Tree.Consistency(from, to)
}
