package main

import (
	"cmp"
	"os"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/hook/install"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

func (c *importCmd) importAgent(e *env) error {
	agent, err := install.FindAgent(c.Agent)
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	project, err := install.FindProject(dir)
	if err != nil {
		return err
	}
	heads, err := project.Transcripts(agent)
	if err != nil {
		return err
	}
	return c.importTranscripts(e, heads)
}

func (c *importCmd) importTranscripts(e *env, heads []transcript.Head) error {
	if len(c.Key) > 0 || c.Head != nil || c.AllowMixedAgents || c.AllowUnpinned {
		return fault.Invalid("--key, --head, --allow-mixed-agents and --allow-unpinned do not apply to a transcript")
	}
	flags := recorderFlags{trailFlags: trailFlags{cmp.Or(c.Shard, view.SessionShard), c.redactFlags, c.signerFlag}, serverFlags: c.serverFlags}
	recorder, err := flags.recorder(e, nil)
	if err != nil {
		return err
	}
	report, err := transcript.Import(e.Context(), recorder, heads, e.Progress("Importing"))
	for _, trouble := range report.Troubles {
		for _, note := range trouble.Notes() {
			e.Notef("warning: %s: %s", text.Line(trouble.Path), text.Line(note))
		}
	}
	switch {
	case err != nil && report.Added > 0:
		e.Notef("note: %d entries were stored; the same command goes on from there", report.Added)
	case err != nil:
	case c.JSON:
		err = e.PrintJSON(report)
	default:
		e.Printf("transcripts: %d\nsessions: %d\nadded: %d\nalready_present: %d\n", report.Transcripts, report.Sessions, report.Added, report.Present)
		if report.Withheld > 0 {
			e.Printf("withheld: %d (they may have been erased or pruned here)\n", report.Withheld)
		}
		if report.NotUnderstood > 0 {
			e.Printf("lines_not_understood: %d\n", report.NotUnderstood)
		}
	}
	if err == nil && slices.ContainsFunc(report.Troubles, func(t transcript.Trouble) bool { return t.Error != "" }) {
		return cli.ErrFailed
	}
	return err
}
