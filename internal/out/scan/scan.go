// Package scan turns a fleet into a table that many machines can read at once.
//
// [Plan] reads only journals and the ends of shards, and makes parts. Each [Part] can then
// be taken anywhere that reaches its repository, where it is verified and written as rows.
// Running the parts is another program's job, such as Spark's.
package scan

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Schema names the JSON contract of a part and of its rows.
const Schema = "dsm.scan.v1"

// Part is the work of one task. It names the tip of each shard, so a task that is run
// again gives the same entries, however the shard has grown.
type Part struct {
	Schema     string `json:"schema_version"`
	Repository string `json:"repository"`
	// Copies are the repository's other places.
	Copies []string `json:"copies,omitempty"`
	// Keys are the trusted ones on which it rests.
	Keys []keys.Public `json:"keys,omitempty"`
	// Shards is one shard, or one of [trail.Histories]: a result may be in its intent's successor.
	Shards []Shard `json:"shards"`
	// Since and Until are in microseconds, and both included.
	Since *int64 `json:"since,omitempty"`
	Until *int64 `json:"until,omitempty"`
	// SkipFailed has a part that fails its verdict give no rows, and no error.
	SkipFailed bool `json:"skip_failed,omitempty"`
	// Verdicts asks for the verdict on the shard, and not its entries.
	Verdicts bool `json:"verdicts,omitempty"`
	// Reached is a verdict that the plan has reached already, and the part's only row.
	Reached *Verdict `json:"reached,omitempty"`
}

// Shard is how far a shard reached when the plan was made.
type Shard struct {
	Name    string     `json:"shard_id"`
	Entries uint64     `json:"entries"`
	Tip     objects.ID `json:"tip,omitzero"`
	// NoRows marks a shard that was not asked for, and bears on one that was.
	NoRows bool `json:"no_rows,omitempty"`
}

// MaxPart is the size of the largest part that is read, in bytes.
const MaxPart = 16 << 20

// ParsePart reads a line of a plan.
func ParsePart(line []byte) (*Part, error) {
	p := new(Part)
	switch err := json.Unmarshal(line, p); {
	case err != nil:
		return nil, fault.Invalid("not one line of a plan: %w", err)
	case p.Schema != Schema:
		return nil, fault.Invalid("the part is of the form %.40q, and this dsm takes %s", p.Schema, Schema).WithHint("use one version of dsm on all machines")
	case len(p.Shards) == 0:
		return nil, fault.Invalid("the part names no shard")
	}
	return p, nil
}

// Write prints a part's rows as JSON Lines. No entry comes before its shard has passed.
func (p *Part) Write(ctx context.Context, options fleet.Options, w io.Writer) error {
	if p.Reached != nil {
		return json.NewEncoder(w).Encode(p.Reached)
	}
	source, release, err := p.open(ctx, options)
	if err == nil {
		defer release() //nolint:errcheck // it was only read
		if p.Verdicts {
			err = p.writeVerdict(ctx, source, w)
		} else {
			err = p.writeEntries(ctx, source, w)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.Repository, err)
	}
	return nil
}

func (p *Part) open(ctx context.Context, options fleet.Options) (_ verify.Source, release func() error, _ error) {
	options.Keys = fleet.Keys{}.With(p.Keys)
	f, err := fleet.Find(ctx, append([]string{p.Repository}, p.Copies...), options)
	if err != nil {
		return nil, nil, err
	}
	found, err := f.Repositories(ctx)
	if err != nil {
		return nil, nil, err
	}
	// Others may be nested in its folder or prefix.
	at := slices.IndexFunc(found, func(r *fleet.Repository) bool { return slices.Contains(r.Places(), p.Repository) })
	if at < 0 {
		return nil, nil, fault.NotFound("the repository is no longer there")
	}
	return found[at].Open()
}

func (p *Part) names() (names []string) {
	for _, shard := range p.Shards {
		names = append(names, shard.Name)
	}
	return names
}

func (p *Part) shard(name string) *Shard {
	if at := slices.IndexFunc(p.Shards, func(s Shard) bool { return s.Name == name }); at >= 0 {
		return &p.Shards[at]
	}
	return nil
}

// contested reports whether a verdict fails by another history, of which no copy is the sound one.
func contested(report *verdict.Report) bool {
	return slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Code == fleet.CodeForked || f.Code == verify.CodeConflict })
}

// spared reports whether a part that may be skipped need not be, since each shard verifies in some copy.
func (p *Part) spared(report *verdict.Report) bool {
	return p.SkipFailed && len(p.Copies) > 0 && report.Journal != nil && !contested(report) &&
		!slices.ContainsFunc(report.AllShards(), func(s *verdict.Shard) bool { return s.Status != verdict.OK })
}

// failed returns the error for a part whose verdict fails.
func (p *Part) failed(report *verdict.Report) error {
	if p.SkipFailed {
		return nil
	}
	return fault.Damaged("shard %s is %s", strings.Join(p.names(), ", "), cause(report.Status, report.AllFindings())).
		WithHint("see every finding with: dsm verify %s", text.Shell(p.Repository))
}

func cause(status verdict.Status, findings []verdict.Finding) string {
	switch {
	case len(findings) == 0:
		return string(status)
	case findings[0].Code == "":
		return fmt.Sprintf("%s: %s", status, findings[0].Message)
	}
	return fmt.Sprintf("%s (%s): %s", status, findings[0].Code, findings[0].Message)
}
