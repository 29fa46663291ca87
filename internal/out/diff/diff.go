// Package diff adds up recorded file changes to one patch that git applies, forwards or
// in reverse, and says what that patch lacks.
package diff

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Patch is what some calls did to files.
type Patch struct {
	Files []*File
	Lacks []Lack

	// lacks has the place of each, by its kind, path and reason.
	lacks map[[3]string]int
}

// File is all that they did to one.
type File struct {
	// From is its first path, if it was renamed.
	Path, From    string
	Before, After shape.FileVersion
	// Steps are diffs that apply one after another. There is more than one only if someone
	// else edited the file in between, and it is not at hand.
	Steps [][]patch.Hunk
	// NoDiff says why the patch leaves the file out.
	NoDiff  string
	Entries []objects.ID
}

// The kinds of thing that a patch lacks.
const (
	Redacted     = "redacted"
	Erased       = "erased"
	Withheld     = "withheld"
	NoDiff       = "no_diff"
	Unseen       = "unseen"
	Unattributed = "unattributed"
	Reported     = "reported"
	Overwritten  = "overwritten"
)

// Lack is one way in which a patch is not the whole truth.
type Lack struct {
	Kind string `json:"kind"`
	// Path is "" if no one file is meant.
	Path   string `json:"path,omitempty"`
	Reason string `json:"reason"`
	// Entries are those of which this holds.
	Entries []objects.ID `json:"entries"`
}

// Options are for making a patch.
type Options struct {
	// Root is the project's folder, or "". Where someone else edited a file between two
	// changes, the file there gives the patch its context.
	Root string
	// Doubts notes the entries that are left out since they are not verified.
	Doubts *view.Doubts
}

// Session returns the patch of a session.
func Session(ctx context.Context, r verify.Source, session string, options Options) (*Patch, error) {
	found, err := read(ctx, r, chain.Query{Session: session}, options)
	if err != nil {
		return nil, err
	}
	return found.patch(options, func(*call) bool { return true }), nil
}

// Entry returns the patch of a change, of the call that an intent or a result belongs
// to, or of the turn that a prompt began.
func Entry(ctx context.Context, r verify.Source, entry *objects.Record, options Options) (*Patch, error) {
	intent, isResult := shape.IntentOf(entry)
	switch {
	case entry.Type == shape.TypeFileChange:
		found := newFindings()
		found.take(entry)
		return found.patch(options, func(*call) bool { return true }), nil
	case entry.Type == shape.TypeIntent:
		intent = entry.ID
	case !isResult && (entry.Type != shape.TypePrompt || entry.SessionID == ""):
		return nil, fault.Invalid("%s is of type %q, and not a file change, an intent, a result or a session's prompt", entry.ID.Short(), entry.Type).
			WithHint("for a whole session: dsm diff --session ID")
	}
	q := chain.Query{Session: entry.SessionID}
	if !intent.IsZero() {
		q.Match = func(r *objects.Record) bool { return r.ID == intent || len(r.Links) > 0 && r.Links[0] == intent }
	}
	found, err := read(ctx, r, q, options)
	if err != nil {
		return nil, err
	}
	return found.patch(options, func(c *call) bool { return !intent.IsZero() || found.inTurn(c, shape.TimeOf(entry)) }), nil
}

func read(ctx context.Context, r verify.Source, q chain.Query, options Options) (*findings, error) {
	found := newFindings()
	q.Types = []string{shape.TypeFileChange, shape.TypeIntent, shape.TypeResult, shape.TypePrompt}
	for record, err := range options.Doubts.Withheld(r.Log("", q)) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		found.take(record)
	}
	for gap, err := range options.Doubts.Withheld(index.Guided(r).Log("", chain.Query{Types: []string{shape.TypeGap}, Since: found.first})) {
		if err != nil {
			return nil, err
		} else if slices.Contains(shape.GapOf(gap).Sessions, q.Session) {
			found.gaps = append(found.gaps, gap.ID)
		}
	}
	return found, nil
}

// lack notes one, with any others of its kind.
func (p *Patch) lack(kind, path, reason string, entries ...objects.ID) {
	key := [3]string{kind, path, reason}
	at, known := p.lacks[key]
	if !known {
		at, p.lacks[key], p.Lacks = len(p.Lacks), len(p.Lacks), append(p.Lacks, Lack{Kind: kind, Path: path, Reason: reason})
	}
	p.Lacks[at].Entries = append(p.Lacks[at].Entries, entries...)
}
