package memory

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// What can be said of one entry.
const (
	// verified is an entry that stands, in a shard that verifies.
	verified = "verified"
	// brokenChain is an entry that stands, in a shard that fails elsewhere.
	brokenChain = "broken_chain"
	failed      = "failed"
	notFound    = "not_found"
)

// broken is the integrity of an answer that is not OK.
const broken = "broken"

// Origin is where one entry came from.
type Origin struct {
	// Ref is the reference as it was given.
	Ref string `json:"ref"`
	// Status is "verified", "broken_chain" for an entry that stands in a shard
	// that fails, "failed" or "not_found". Problem says why it is not the first.
	Status  string `json:"status"`
	Problem string `json:"problem,omitzero"`
	// The rest is zero for an entry that could not be read.
	ID      objects.ID `json:"id,omitzero"`
	Shard   string     `json:"shard,omitzero"`
	Seq     uint64     `json:"seq"`
	Type    string     `json:"type,omitzero"`
	Session string     `json:"session_id,omitzero"`
	Source  string     `json:"source,omitzero"`
	Time    time.Time  `json:"timestamp,omitzero"`
	// Key is the signer's, in hex.
	Key    string `json:"key,omitzero"`
	Erased bool   `json:"erased,omitzero"`
	// Withheld means that a bundle leaves the body out.
	Withheld bool `json:"withheld,omitzero"`
}

// MarshalJSON gives an entry that could not be read no seq.
func (o Origin) MarshalJSON() ([]byte, error) {
	type fields Origin
	if o.ID.IsZero() {
		return jsonx.Marshal(struct {
			fields
			Seq int `json:"seq,omitzero"`
		}{fields: fields(o)})
	}
	return jsonx.Marshal(fields(o))
}

// Origins is the checked origin of some entries.
type Origins struct {
	// Integrity is OK if every entry is verified, and otherwise broken.
	Integrity string `json:"integrity"`
	// TrustLevel is verified, partial or unverified: all, some or none are.
	TrustLevel string `json:"trust_level"`
	// Trust is the ground of the verdict.
	Trust verdict.Trust `json:"trust,omitzero"`
	// Unchecked lists what that verdict does not cover.
	Unchecked []verdict.Subject `json:"unchecked,omitempty"`
	// Entries are in the order in which they were named.
	Entries []Origin `json:"entries"`
	// Found counts the entries that exist, and OldestDays is the age of the oldest.
	Found      int     `json:"record_count"`
	OldestDays float64 `json:"oldest_entry_age_days"`
	// Shards hold the entries, and Broken are those of them that fail.
	Shards []string `json:"source_shards"`
	Broken []string `json:"broken_shards"`
	// Hint is the command that repeats the check, and Scope what it does not show.
	Hint  string `json:"verification_hint"`
	Scope string `json:"scope,omitzero"`
}

// OK reports whether every entry exists and its chain holds.
func (p *Origins) OK() bool { return p.Integrity == string(verdict.OK) }

// Provenance looks up entries, named as for [repo.Repo.Get], and verifies their
// shards under the trusted keys, if any. An unknown entry is no error, but the
// answer is then not OK.
func Provenance(ctx context.Context, r *repo.Repo, entries []string, trusted ...keys.Public) (*Origins, error) {
	if len(entries) == 0 {
		return nil, fault.Invalid("name at least one entry")
	}
	origins := make([]Origin, len(entries))
	for i, ref := range entries {
		switch e, err := sourceOf(r).Resolve(ref); {
		case err == nil, errors.Is(err, view.ErrUnverified) && e != nil: // the verdict says more
			origins[i] = Origin{Ref: ref, ID: e.ID, Shard: e.Shard, Seq: e.Seq, Type: e.Type, Session: e.SessionID, Source: e.Source, Time: e.Time.UTC(), Key: e.Key, Erased: e.Erased && !e.Withheld, Withheld: e.Withheld}
		case errors.Is(err, fault.ErrNotFound):
			origins[i] = Origin{Ref: ref, Status: notFound, Problem: err.Error()}
		case errors.Is(err, fault.ErrDamaged):
			origins[i] = Origin{Ref: ref, Status: failed, Problem: err.Error()}
		default:
			return nil, err
		}
	}
	return checkOrigins(ctx, sourceOf(r), origins, verifying(ctx, trusted))
}

// checkOrigins sets the status of the origins that have none, and sums up.
func checkOrigins(ctx context.Context, r verify.Source, origins []Origin, options verify.Options) (*Origins, error) {
	p := &Origins{Entries: origins, Shards: []string{}, Broken: []string{}, Hint: "dsm verify"}
	// seen ties the verdict to these very entries, whatever was read before it.
	seen := map[objects.ID]bool{}
	for _, o := range origins {
		if o.Status == "" {
			seen[o.ID], p.Found, p.Shards = false, p.Found+1, append(p.Shards, o.Shard)
			p.OldestDays = max(p.OldestDays, math.Round(time.Since(o.Time).Hours()/24*100)/100)
		}
	}
	slices.Sort(p.Shards)
	if p.Shards = slices.Compact(p.Shards); len(p.Shards) > 0 {
		options.Shards, options.NeedsBody = p.Shards, func([]byte) bool { return false }
		options.Visit = func(r *objects.Record) error {
			if _, sought := seen[r.ID]; sought {
				seen[r.ID] = true
			}
			return nil
		}
		report, err := r.Verify(ctx, options)
		if err != nil {
			return nil, err
		}
		p.judge(report, seen)
	}
	p.Integrity, p.TrustLevel = broken, "unverified"
	if !slices.ContainsFunc(origins, func(o Origin) bool { return o.Status != verified }) {
		p.Integrity, p.TrustLevel = string(verdict.OK), verified
	} else if slices.ContainsFunc(origins, func(o Origin) bool { return o.Status == verified }) {
		p.TrustLevel = "partial"
	}
	return p, nil
}

func (p *Origins) judge(report *verdict.Report, seen map[objects.ID]bool) {
	p.Trust, p.Scope, p.Unchecked = report.Trust, report.Scope, report.Unchecked
	// What fails the journal or the whole fails every shard.
	grounded := len(report.Findings) == 0 && (report.Journal == nil || report.Journal.Status == verdict.OK)
	contradicted := !grounded && verify.Readable(report)
	for _, name := range p.Shards {
		p.Hint += " --shard " + text.Shell(name)
		shard := report.Journal
		if i := slices.IndexFunc(report.Shards, func(s *verdict.Shard) bool { return s.ID == name }); i >= 0 {
			shard = report.Shards[i]
		}
		holds := grounded && shard.Status == verdict.OK
		if !holds {
			p.Broken = append(p.Broken, name)
		}
		for i := range p.Entries {
			switch o := &p.Entries[i]; {
			case o.Shard != name:
			case contradicted && seen[o.ID]:
				o.Status, o.Problem = brokenChain, "the entry stands, but another copy contradicts this mirror"
			case !grounded || !seen[o.ID] || !shard.Stands(o.Seq):
				o.Status, o.Problem = failed, "the entry does not verify: "+string(report.Status)
			case holds:
				o.Status = verified
			default:
				o.Status, o.Problem = brokenChain, "the entry stands, but its shard is "+string(shard.Status)
			}
		}
	}
}
