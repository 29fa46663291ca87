package record

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Tally counts the entries of an import.
type Tally struct {
	Added   int `json:"added"`
	Present int `json:"already_present"`
	// Withheld were left out, since they may have been recorded and then erased or pruned.
	Withheld int `json:"withheld"`
}

// imported is what else is known of a call that is imported.
type imported struct {
	action string
	// until is the latest that a hook could have written its intent.
	until time.Time
}

// Import is [Recorder.Settle] and [Recorder.Tell] for a stretch of the past, in one commit
// and in the order of its times. The transcript keeps it, so a failure spools nothing.
func (r *Recorder) Import(answers []Answered, events []Told, tally *Tally) error {
	secrets := projects{}
	ops := r.telling(events, secrets)
	for _, a := range answers {
		a.Action.project = secrets.in(a.Action.Dir, r.options.Redactor)
		ops = append(ops, r.importing(a)...)
	}
	if tally.Added > tally.Present { // then most are due, and the trail need not be searched to learn which
		var entries []*entry
		for _, op := range ops {
			entries = append(entries, cmp.Or(op.entry, op.intent))
		}
		composeAll(slices.DeleteFunc(entries, func(e *entry) bool { return e == nil }))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, op := range ops {
		if op.Dated = !op.Time.IsZero(); !op.Dated {
			op.Time = r.nextTime()
		}
	}
	slices.SortStableFunc(ops, func(a, b *operation) int { return cmp.Or(cmp.Compare(a.stage(), b.stage()), a.Time.Compare(b.Time)) })
	if err := r.open(); err != nil || len(ops) == 0 {
		return err
	}
	err := r.persist(everything, ops)
	for _, op := range ops {
		switch err = cmp.Or(err, op.refused); {
		case !op.done || op.refused != nil:
		case op.added > 0:
			tally.Added += op.added
		case op.withheld:
			tally.Withheld++
		case op.stage() == 0 && (op.intent != nil || op.call != nil || op.Rule == told):
			tally.Present++
		}
	}
	return err
}

// stage puts the start of a session before all else, and its end after.
func (op *operation) stage() int {
	switch {
	case op.Rule == told && op.entry.Type == shape.TypeStart:
		return -1
	case op.Rule == told && op.entry.Type == shape.TypeEnd:
		return 1
	}
	return 0
}

// importing returns an operation for each entry of a call, with that entry's time.
func (r *Recorder) importing(a Answered) (ops []*operation) {
	since, ended := a.Since.UTC().Truncate(time.Microsecond), a.Ended.UTC().Truncate(time.Microsecond)
	if ended.Before(since) {
		ended = since
	}
	result := r.answering(settle, a)
	result.imported = &imported{a.Action.Name, ended.Add(hookLead)}
	if result.intent != nil {
		intent := *result
		intent.entry, intent.Outcome, intent.Time = nil, "", cmp.Or(since, ended)
		ops = append(ops, &intent)
	}
	if result.entry != nil {
		ops = append(ops, result)
	}
	result.Time = ended
	for _, change := range r.reporting(a) {
		change.Time, ops = ended, append(ops, change)
	}
	return ops
}

// Origins knows in which session each prompt and model call from a transcript was first
// recorded. A fork copies them into another session, with their IDs and times.
type Origins struct {
	seed     maphash.Seed
	sessions map[origin]*string
	names    map[string]*string
}

// origin has no key if the entry is erased.
type origin struct {
	micros int64
	key    uint64
}

// Origins reads them from the recorder's shard and those that it succeeds.
func (r *Recorder) Origins(ctx context.Context) (*Origins, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.attempt(r.fullWait(), everything, nil); err != nil {
		return nil, err
	}
	stages, err := r.store.Reader().Succession(r.options.Shard)
	o := &Origins{maphash.MakeSeed(), map[origin]*string{}, map[string]*string{}}
	for _, stage := range stages {
		for e, err := range r.store.Log(stage.Shard, chain.Query{Types: []string{shape.TypeModelCall, shape.TypePrompt}, NewestSignature: true}) {
			if err != nil && !unreadable(err) || ctx.Err() != nil {
				return nil, cmp.Or(ctx.Err(), err)
			} else if err != nil {
				continue
			}
			if key := jsonx.Text(e.Metadata, onceMember); key != "" || e.Erased {
				o.note(o.origin(e.Type, key, e.Time), e.SessionID)
			}
		}
	}
	return o, err
}

func (o *Origins) origin(kind, hashed string, at time.Time) origin {
	return origin{at.UnixMicro(), maphash.String(o.seed, kind+" "+hashed)}
}

func (o *Origins) note(at origin, session string) {
	if o.names[session] == nil {
		o.names[session] = &session
	}
	o.sessions[at] = cmp.Or(o.sessions[at], o.names[session])
}

// Session returns the one that has an entry, which from now on is fallback if none has.
func (o *Origins) Session(kind, key string, at time.Time, fallback string) string {
	if key == "" || at.IsZero() {
		return fallback
	}
	own := o.origin(kind, hashKey(key), at)
	if session := cmp.Or(o.sessions[own], o.sessions[o.origin(kind, "", at)]); session != nil {
		return *session
	}
	o.note(own, fallback)
	return fallback
}
