package main

import (
	"bufio"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/memory"
)

type contextCmd struct {
	searchFlags
	MaxTokens int    `default:"4000" placeholder:"N" help:"The budget for the whole output, at four bytes a token."`
	Session   string `placeholder:"ID" help:"The current session, whose entries are the working state: its ID, a unique prefix of that, or last."`
	trustFlag
}

func (c *contextCmd) Help() string {
	return "Takes the best 50 matches and verifies their shards. A match that fails is withheld, and the exit code is then 1."
}

func (c *contextCmd) Validate() error {
	if c.MaxTokens < 1 {
		return fault.Invalid("--max-tokens must be at least 1")
	}
	return nil
}

func (c *contextCmd) Run(e *env) error {
	query, options, err := c.query()
	if err != nil {
		return err
	}
	ctx, r, trusted, err := c.verifying(e)
	if err != nil {
		return err
	}
	current, err := e.sessionFilter((*store.Store)(r), c.Session, c.Shard...)
	if err != nil {
		return err
	}
	pack, err := memory.Context(ctx, r, query, memory.ContextOptions{RecallOptions: options, CurrentSession: current, MaxTokens: c.MaxTokens, JSON: c.JSON, Keys: trusted})
	if err != nil {
		return err
	}
	err = e.Stream(func(w *bufio.Writer) error {
		_, err := w.WriteString(pack.Text)
		return err
	})
	if e.noteNotSearched(pack.Pruned); err == nil && !pack.OK() {
		return fault.Damaged("the trail fails verification, so the pack may lack entries").WithHint("see what still stands with: dsm verify")
	}
	return err
}
