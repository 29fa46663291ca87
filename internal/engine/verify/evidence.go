package verify

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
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
func (v *Journal) survey(names []AnchorName, outside Believed, every bool) (found survey, err error) {
	held := false
	for _, name := range names {
		needed := !held || found.witnessed.anchor == nil && name.has(cosignatureExt) || found.timestamped.anchor == nil && name.has(tokenExt)
		if !every && !needed {
			continue
		}
		a, err := v.Open(name)
		if err != nil {
			return found, err
		}
		if found.findings = append(found.findings, a.Findings...); a.Superseded {
			found.notes = append(found.notes, verdict.Finding{Code: "checkpoint_superseded", File: name.Path(),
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
	names, _, err := rd.ListAnchors()
	if err != nil || len(names) == 0 {
		return err
	}
	r, err := rd.FullJournal()
	if err != nil || r.Err() != nil {
		return err
	}
	found, err := rd.viewOf(r).survey(names, Believed{}, false)
	for i := range infos {
		info := &infos[i]
		info.Checkpointed = LastHead(r.History(info.Name), seqs.Unbounded).Size
		info.Witnessed, info.Timestamped = found.witnessed.of(info.Name), found.timestamped.of(info.Name)
		for _, f := range found.findings {
			if f.Code == codeContradicted {
				info.Problem = cmp.Or(info.Problem, f.File+": "+f.Message)
			}
		}
	}
	return err
}
