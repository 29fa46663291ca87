package main

import (
	"fmt"

	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

func init() {
	register(groupCheck, command{
		name: "verify", grammar: new(verifyCmd),
		summary: "Check that no entry was altered, reordered or lost, and who signed.",
		example: "dsm verify\ndsm verify --shard billing --key \"$(cat trusted.key)\" --json",
	})
}

// verdictFlags are shared by the commands that give a verdict.
type verdictFlags struct {
	Shard []string `xor:"shards" placeholder:"SHARD" help:"Check only this shard. Repeatable."`
	All   bool     `xor:"shards" help:"Check every shard. This is the default."`
	Key   []string `placeholder:"HEX" help:"A public key that you trust. Repeatable. Without it, the repository's word is taken for who may sign."`
	Quiet bool     `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON  bool     `xor:"output" help:"Print JSON (dsm.verify.v1)."`
}

func (f *verdictFlags) options(e *env) (store.VerifyOptions, error) {
	options := store.VerifyOptions{Shards: f.Shard}
	if !f.Quiet {
		options.Progress = e.progress("Verifying")
	}
	for _, text := range f.Key {
		key, err := keys.ParsePublic(text)
		if err != nil {
			return options, fmt.Errorf("--key: %w", err)
		}
		options.Keys = append(options.Keys, key)
	}
	return options, nil
}

// conclude prints a verdict as the flags ask, and fails unless it is OK.
func (f *verdictFlags) conclude(e *env, report *verdict.Report) (err error) {
	switch {
	case f.JSON:
		err = e.printJSON(report)
	case !f.Quiet:
		err = e.printVerdict(report)
	}
	if err == nil && !report.OK() {
		return errFailed
	}
	return err
}

type verifyCmd struct {
	verdictFlags
}

func (c *verifyCmd) Help() string {
	return "Exits 0 if the verdict is OK, 1 if it is not, and 2 if none could be reached. " +
		"A verdict shows integrity. It does not show that what was recorded is true."
}

func (c *verifyCmd) Run(e *env) error {
	options, err := c.options(e)
	if err != nil {
		return err
	}
	r, err := e.reader()
	if err != nil {
		return err
	}
	report, err := r.Verify(e.context(), options)
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}
