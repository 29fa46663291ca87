package main

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/objects"
)

// admissionFlags are shared by the commands that decide on entries.
type admissionFlags struct {
	Revs []string `arg:"" name:"rev" help:"The entries."`
	JSON bool     `help:"Print a line of JSON per entry."`
	signerFlag
}

// decisionReport takes a decision, and the lane entry that it led to, if any.
type decisionReport = func(d *govern.Decision, projection objects.ID) error

// run prints each decision, and fails unless all allow.
func (f *admissionFlags) run(e *env, decide func(*store.Store, decisionReport) error) error {
	s, err := e.openAs(f.As)
	if err != nil {
		return err
	}
	var refusal error
	err = decide(s, func(d *govern.Decision, projection objects.ID) error {
		if d.Verdict != govern.Allow {
			refusal = cli.ErrFailed
		}
		return f.printDecision(e, d, projection)
	})
	return cmp.Or(err, refusal)
}

func (f *admissionFlags) printDecision(e *env, d *govern.Decision, projection objects.ID) error {
	if f.JSON {
		return e.PrintJSON(struct {
			ID   objects.ID `json:"id"`
			Time time.Time  `json:"timestamp"`
			*govern.Decision
			Message    string     `json:"message"`
			Projection objects.ID `json:"projection,omitzero"`
		}{d.ID, d.Time, d, d.Explain(), projection})
	}
	e.PrintID(cmp.Or(projection, d.ID))
	e.Notef("%s %s (%s): %s", d.Verdict, d.Entry.Short(), d.Reason, text.Line(d.Explain()))
	return nil
}

type admitCmd struct{ admissionFlags }

func (c *admitCmd) Help() string {
	return "The agent is whoever's key signed the entry. Exits 0 if all are allowed, and 1 if any is denied or held for approval."
}

func (c *admitCmd) Run(e *env) error {
	return c.run(e, func(s *store.Store, report decisionReport) error {
		return govern.Admit(e.Context(), s, c.Revs, func(_ *objects.Record, d *govern.Decision) error { return report(d, objects.ID{}) })
	})
}
