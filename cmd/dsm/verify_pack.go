package main

import (
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/show"
)

type verifyPackCmd struct {
	Files []string `arg:"" name:"file" optional:"" help:"The packs. Default: all."`
	JSON  bool     `help:"Print JSON."`
}

func (c *verifyPackCmd) Help() string {
	return "Only verify shows that a shard is whole and that its signers had the right to sign."
}

func (c *verifyPackCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	packs, err := s.Reader().VerifyPacks(e.Context(), c.Files...)
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(map[string]any{"packs": append([]verify.PackReport{}, packs...)})
	}
	for _, p := range packs {
		outcome := "ok"
		if len(p.Findings) > 0 {
			outcome, err = "bad", cli.ErrFailed
		}
		if c.JSON {
			continue
		}
		e.Printf("%s: %s, %s from seq %d in %s, %s\n", text.Line(p.File), outcome,
			text.Count(p.Entries, "entry", "entries"), p.First, text.Count(p.Frames, "frame", "frames"), show.Size(p.Bytes))
		for _, finding := range p.Findings {
			show.Remark(e, e.Colours(), "finding", show.FindingText(finding))
		}
	}
	return err
}
