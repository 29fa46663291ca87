package record

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
)

// Tally counts the entries of an import.
type Tally struct {
	Added   int `json:"added"`
	Present int `json:"already_present"`
	// Withheld were left out, since they may have been recorded and then erased or pruned.
	Withheld int `json:"withheld"`
}

// Importer writes the past. One goroutine may ask its Origins, and one prepare, while another writes.
type Importer struct {
	Origins *Origins
	Tally   Tally

	recorder *Recorder
	reach    plan.Reach
	// mostAreDue says that entries are worth composing before the trail has been searched for them.
	mostAreDue atomic.Bool
}

// Stretch is a part of the past that is ready to be written.
type Stretch struct{ ops []*operation }

// Prepare does for a stretch what needs no trail.
func (m *Importer) Prepare(answers []Answered, events []Told) Stretch {
	r, secrets := m.recorder, projects{}
	ops := r.telling(events, secrets)
	changed := map[[2]string]bool{}
	for _, a := range answers {
		if call := [2]string{a.Action.SessionID, a.Action.Key}; changed[call] { // a fork's copy, or a repeated line
			a.Changes = nil
		} else if len(a.Changes) > 0 {
			changed[call] = true
		}
		a.Action.project = secrets.in(a.Action.Dir, r.options.Redactor)
		ops = append(ops, r.importing(a)...)
	}
	if m.mostAreDue.Load() {
		var entries []*plan.Entry
		for _, op := range ops {
			entries = append(entries, cmp.Or(op.Entry, op.Intent))
		}
		plan.ComposeAll(slices.DeleteFunc(entries, func(e *plan.Entry) bool { return e == nil }))
	}
	return Stretch{ops}
}

// Write is [Recorder.Settle] and [Recorder.Tell] for a stretch, in one commit and in the
// order of its times. The transcript keeps it, so a failure spools nothing.
func (m *Importer) Write(s Stretch) error {
	r, tally, ops := m.recorder, &m.Tally, s.ops
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, op := range ops {
		op.Reach = &m.reach
		if op.Dated = !op.Time.IsZero(); !op.Dated {
			op.Time = r.nextTime()
		}
	}
	slices.SortStableFunc(ops, func(a, b *operation) int { return cmp.Or(cmp.Compare(a.Stage(), b.Stage()), a.Time.Compare(b.Time)) })
	if err := r.open(); err != nil || len(ops) == 0 {
		return err
	}
	err := r.persist(everything, ops)
	for _, op := range ops {
		switch err = cmp.Or(err, op.Refused); {
		case !op.Done || op.Refused != nil:
		case op.Added > 0:
			tally.Added += op.Added
			m.reach.Note(&op.Operation)
		case op.Withheld:
			tally.Withheld++
		case op.Intent != nil || op.Call != nil || op.Rule == plan.Told || op.Rule == plan.Caused:
			tally.Present++
		}
	}
	m.mostAreDue.Store(tally.Added > tally.Present)
	return err
}

// importing returns an operation for each entry of a call, with that entry's time.
func (r *Recorder) importing(a Answered) (ops []*operation) {
	since, ended := a.Since.UTC().Truncate(time.Microsecond), a.Ended.UTC().Truncate(time.Microsecond)
	if ended.Before(since) {
		ended = since
	}
	result := r.answering(plan.Settle, a)
	result.Imported = &plan.Imported{Action: a.Action.Name, Until: ended.Add(plan.HookLead)}
	if result.Intent != nil {
		intent := *result
		intent.Entry, intent.Outcome, intent.Time = nil, "", cmp.Or(since, ended)
		ops = append(ops, &intent)
	}
	if result.Entry != nil {
		ops = append(ops, result)
	}
	result.Time = ended
	for _, change := range r.reporting(a) {
		change.Time, ops = ended, append(ops, change)
	}
	return ops
}
