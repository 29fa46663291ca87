package record

import (
	"bytes"
	"cmp"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// maxDiff is the size of the largest diff. It fits a body however it is quoted.
const maxDiff = 8 << 20

// Change is what became of a file during a call, with its secrets.
type Change struct {
	shape.FileChange
	// Location is the file's full path.
	Location string
	// With Whole set, Old and New are its texts, of which the diff is made.
	Old, New []byte
	Whole    bool
}

// Changed records, in one commit, changes of an action that another process began.
func (r *Recorder) Changed(a Action, changes []Change) error {
	return r.write(r.changing(a, changes)...)
}

// Changed records the call's changes in one commit, or warns.
func (c *Call) Changed(changes []Change) {
	var ops []*operation
	for _, change := range changes {
		op := appending(c.recorder.composer().change(c.secrets, c.labels, change))
		if c.lost != nil {
			_ = c.follow(op, c.recorder.write)
		} else {
			op.Links, ops = []plan.Ref{c.intent}, append(ops, op)
		}
	}
	_ = c.recorder.write(ops...)
}

func (r *Recorder) changing(a Action, changes []Change) (ops []*operation) {
	composer, labels := r.composer(), Labels{SessionID: a.SessionID, Source: a.Source}
	secrets := sync.OnceValue(func() redact.Redactor { return composer.forCall(a) })
	for _, change := range changes {
		op := r.operationOn(plan.Caused, a)
		op.KeyRepeats, op.OnlyIfBegun = false, change.Reported
		op.Entry = ifDue(labels, len(change.Old)+len(change.New)+len(change.Diff), func() *plan.Entry { return composer.change(secrets(), labels, change) })
		if !change.Reported { // it is always due
			op.Entry.Composed()
		}
		ops = append(ops, op)
	}
	return ops
}

// reporting returns the operations for the changes that a transcript tells of.
func (r *Recorder) reporting(a Answered) []*operation {
	ops := r.changing(a.Action, a.Changes)
	for i, op := range ops {
		if op.Since, op.Dated = a.Since, !a.Ended.IsZero() && time.Since(a.Ended) >= justNow; op.Dated {
			// Half a millisecond sets them apart from the result, and keeps them in order.
			op.Time = a.Ended.UTC().Add(time.Duration(500+i) * time.Microsecond).Truncate(time.Microsecond)
		}
	}
	return ops
}

func (c Composer) change(secrets redact.Redactor, labels Labels, given Change) *plan.Entry {
	d := &draft{Composer: c, secrets: secrets}
	change := given.FileChange
	withheld := secrets.Withholds(cmp.Or(given.Location, change.Path))
	if withheld {
		d.secrets = c.Redactor
	}
	for _, text := range []*string{&change.Path, &change.From, &change.Unseen} {
		*text = d.plain(*text)
	}
	switch {
	case change.Unseen != "":
	case withheld:
		change.Before.Sum, change.After.Sum, change.Diff, change.NoDiff = "", "", "", shape.NoDiffWithheld
	case given.Whole:
		d.compare(&change, given)
	default:
		change.Diff = d.plain(change.Diff)
	}
	if len(change.Diff) > maxDiff {
		change.Diff, change.NoDiff = "", shape.NoDiffLarge
	} else if !utf8.ValidString(change.Diff) {
		change.Diff, change.NoDiff = "", shape.NoDiffEncoding
	}
	d.Content = change.Content()
	return d.finish(shape.TypeFileChange, labels)
}

func (d *draft) plain(text string) string {
	if text == "" {
		return ""
	}
	clean, n := d.secrets.Apply([]byte(text))
	d.Redacted += n
	return string(clean)
}

func (d *draft) compare(change *shape.FileChange, given Change) {
	if bytes.IndexByte(given.Old, 0) >= 0 || bytes.IndexByte(given.New, 0) >= 0 {
		if !bytes.Equal(given.Old, given.New) {
			change.NoDiff = shape.NoDiffBinary
		}
		return
	}
	diff := d.secrets.Diff(cmp.Or(given.Location, given.Path), given.Old, given.New)
	for i, version := range []*shape.FileVersion{&change.Before, &change.After} {
		if diff.Guessable[i] {
			version.Sum = ""
		}
	}
	from, to := change.Paths()
	change.Diff, d.Redacted = patch.Unified(from, to, diff.Hunks), d.Redacted+diff.Secrets
}

// Dir returns the repository's directory, or "" if none is named or found.
func (r *Recorder) Dir() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dir == "" {
		_ = r.locate() // a write warns
	}
	return r.dir
}
