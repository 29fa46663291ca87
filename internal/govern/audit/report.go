package audit

import (
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/verdict"
)

// NewReport returns the report on nothing, which passes until something is included.
func NewReport(p *Policy, period Period, now time.Time) *Report {
	return &Report{
		Schema: schema, Status: Compliant, Time: now.UTC().Truncate(time.Second), Trust: verdict.TrustRepository, Policy: p, Period: period,
		Unchecked: []verdict.Subject{}, Shards: []*Shard{}, Findings: []verdict.Finding{},
		Scope: "COMPLIANT means that no recorded entry breaks these rules. It says nothing of what no recorder saw, or of any law.",
	}
}

// Repository is one of those that an audit covers.
type Repository struct {
	Name   string        `json:"repository"`
	Status string        `json:"status"`
	Origin string        `json:"origin,omitempty"`
	Trust  verdict.Trust `json:"trust"`
}

// Include adds the report on one repository to that on several, whose trust is the weakest of theirs.
func (r *Report) Include(name string, own *Report) {
	if len(r.Repositories) == 0 || r.Trust == verdict.TrustPinned || own.Trust == verdict.TrustUnsigned {
		r.Trust = own.Trust
	}
	r.Repositories, r.Waiting = append(r.Repositories, Repository{name, own.Status, own.Origin, own.Trust}), r.Waiting+own.Waiting
	for _, s := range own.Shards {
		s.Repository, r.Shards = name, append(r.Shards, s)
	}
	for _, shard := range own.LeftOut {
		r.LeftOut = append(r.LeftOut, name+": "+shard)
	}
	for _, f := range own.Findings {
		f.Message = name + ": " + f.Message
		r.Findings = append(r.Findings, f)
	}
	for _, subject := range own.Unchecked {
		if !slices.Contains(r.Unchecked, subject) {
			r.Unchecked = append(r.Unchecked, subject)
		}
	}
	r.Worsen(own.Status)
}

// Lacks names shards that were to be audited, and are not at hand.
func (r *Report) Lacks(shards ...string) {
	for _, shard := range shards {
		if !slices.Contains(r.LeftOut, shard) {
			r.LeftOut = append(r.LeftOut, shard)
		}
		if !r.AllowUnchecked {
			r.Worsen(Incomplete)
		}
	}
}

// Worsen takes a status if that is the graver. Any failed verdict is graver than a violation.
func (r *Report) Worsen(status string) {
	mildestFirst := []string{Compliant, Incomplete, ViolationsFound}
	switch own, other := slices.Index(mildestFirst, r.Status), slices.Index(mildestFirst, status); {
	case own < 0 && other < 0:
		r.Status = string(verdict.Status(r.Status).Worse(verdict.Status(status)))
	case other < 0 || own >= 0 && other > own:
		r.Status = status
	}
}

// Headline sums the report up.
func (r *Report) Headline() verdict.Headline {
	var actions, violations, lost int
	var unchecked uint64
	for _, s := range r.Shards {
		actions, violations, lost, unchecked = actions+s.Actions, violations+s.Count, lost+s.Lost, unchecked+s.Unchecked
	}
	h := verdict.Headline{Status: r.Status, Passed: r.Status == Compliant, Unchecked: r.Unchecked}
	h.Extent = fmt.Sprintf("%s checked in %s", text.Count(actions, "action", "actions"), text.Count(len(r.Shards), "shard", "shards"))
	if len(r.Repositories) > 0 {
		h.Extent += " of " + text.Count(len(r.Repositories), "repository", "repositories")
	}
	if violations > 0 {
		h.Remarks = append(h.Remarks, text.Count(violations, "violation", "violations"))
	}
	if unchecked > 0 {
		h.Remarks = append(h.Remarks, text.Count(unchecked, "entry", "entries")+" not checked")
	}
	if len(r.LeftOut) > 0 {
		h.Remarks = append(h.Remarks, text.Count(len(r.LeftOut), "shard", "shards")+" left out")
	}
	if lost > 0 {
		h.Remarks = append(h.Remarks, text.Count(lost, "event", "events")+" lost in gaps")
	}
	return h
}
