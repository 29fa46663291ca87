package main

import (
	"time"

	"github.com/dsmlog/dsm/internal/cli/demo"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/web"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

type demoCmd struct {
	Keep bool `help:"Keep the temporary directory, to try other commands on it."`
	Web  bool `help:"Open an invented trail in the viewer instead."`
	viewerFlags
}

func (c *demoCmd) Run(e *env) error {
	if !c.Web {
		return demo.Run(e.Context(), demoScreen{e}, c.Keep)
	}
	return demo.InTemporaryFolder(c.Keep, func(root string) error {
		sample, key, err := demo.NewSample(e.Context(), root, time.Now())
		if err != nil {
			return err
		}
		e.Notef("All of this trail is invented. It is in %s: change a byte there, and reload.", sample.Dir)
		options := web.Options{Path: sample.Dir, Open: sample.Open, Prices: sample.Prices}
		options.Verify.Keys = append(options.Verify.Keys, key)
		return c.serve(e, options)
	})
}

// demoScreen shows the demo's results as the real commands would.
type demoScreen struct{ *env }

func (s demoScreen) Say(format string, args ...any) { s.Printf(format+"\n", args...) }

func (s demoScreen) Entry(r *objects.Record) { show.Oneline(s, s.Colours(), r) }

func (s demoScreen) Verdict(r *verdict.Report) error { return show.Verdict(s, s.Colours(), r) }

func (s demoScreen) Explanation(why *memory.Explanation) { why.WriteTree(s) }
