package main

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/safetext"
	"github.com/dsmlog/dsm/objects"
)

func init() {
	register(groupGovernance, command{
		name: "admit", grammar: new(admitCmd),
		summary: "Apply the owner's policy to entries that agents signed, and record each decision.",
		example: "dsm admit sessions@4 agent_memory",
	})
}

// admissionFlags are shared by the commands that decide on entries.
type admissionFlags struct {
	Revs []string `arg:"" name:"rev" help:"The entries."`
	JSON bool     `help:"Print a line of JSON per entry."`
	signerFlag
}

// printDecision prints a decision, and the lane entry that it led to, if any.
func (f *admissionFlags) printDecision(e *env, d *govern.Decision, projection objects.ID) error {
	if f.JSON {
		return e.printJSON(struct {
			ID   objects.ID `json:"id"`
			Time time.Time  `json:"timestamp"`
			*govern.Decision
			Message    string     `json:"message"`
			Projection objects.ID `json:"projection,omitzero"`
		}{d.ID, d.Time, d, d.Explain(), projection})
	}
	if projection.IsZero() {
		projection = d.ID
	}
	e.printID(projection)
	e.notef("%s %s (%s): %s", d.Verdict, d.Entry.Short(), d.Reason, safetext.Line(d.Explain()))
	return nil
}

type admitCmd struct{ admissionFlags }

func (c *admitCmd) Help() string {
	return "The agent is whoever's key signed the entry. Exits 0 if all are allowed, and 1 if any is denied or held for approval."
}

func (c *admitCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	var refusal error
	err = govern.Admit(e.context(), s, c.Revs, func(_ *objects.Record, d *govern.Decision) error {
		if d.Verdict != govern.Allow {
			refusal = errFailed
		}
		return c.printDecision(e, d, objects.ID{})
	})
	return cmp.Or(err, refusal)
}
