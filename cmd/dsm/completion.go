package main

import "github.com/dsmlog/dsm/internal/cli/completion"

type completionCmd struct {
	Shell      string   `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
	Candidates bool     `hidden:""`
	Words      []string `arg:"" optional:"" name:"word" help:"Used by the script: the words typed so far."`
}

func (c *completionCmd) Run(e *env) error {
	if !c.Candidates {
		script, err := completion.Script(c.Shell)
		e.Printf("%s", script)
		return err
	}
	model, err := commands.Model()
	if err != nil {
		return err
	}
	for _, word := range completion.Candidates(model, c.Words, e.shardNames) {
		e.Printf("%s\n", word)
	}
	return nil
}
