package main

import (
	"github.com/dsmlog/dsm/internal/cli/demo"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

type demoCmd struct {
	Keep bool `help:"Keep the temporary directory, to try other commands on it."`
}

func (c *demoCmd) Run(e *env) error { return demo.Run(e.Context(), demoScreen{e}, c.Keep) }

// demoScreen shows the demo's results as the real commands would.
type demoScreen struct{ *env }

func (s demoScreen) Say(format string, args ...any) { s.Printf(format+"\n", args...) }

func (s demoScreen) Entry(r *objects.Record) { show.Oneline(s, s.Colours(), r) }

func (s demoScreen) Verdict(r *verdict.Report) error { return show.Verdict(s, s.Colours(), r) }

func (s demoScreen) Explanation(why *memory.Explanation) { why.WriteTree(s) }
