package main

import "github.com/dsmlog/dsm/internal/cli/completion"

func init() {
	register(groupAbout, command{
		name: "completion", grammar: new(completionCmd),
		summary: "Print a script that completes commands, flags and shard names.",
		example: "source <(dsm completion bash)\nsource <(dsm completion zsh)\ndsm completion fish | source",
	})
}

type completionCmd struct {
	Shell      string   `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
	Candidates bool     `hidden:""`
	Words      []string `arg:"" optional:"" name:"word" help:"Used by the script: the words typed so far."`
}

func (c *completionCmd) Run(e *env) error {
	if !c.Candidates {
		script, err := completion.Script(c.Shell)
		e.printf("%s", script)
		return err
	}
	parser, err := newParser(new(globalFlags), nil)
	if err != nil {
		return err
	}
	for _, word := range completion.Candidates(parser.Model.Node, c.Words, e.shardNames) {
		e.printf("%s\n", word)
	}
	return nil
}

// shardNames gives none where it cannot read them, since nobody would see an error.
func (e *env) shardNames(dataDir string) (names []string) {
	e.dataDir = dataDir
	s, err := e.open()
	if err != nil {
		return nil
	}
	shards, _ := s.Shards()
	for _, shard := range shards {
		names = append(names, shard.Name)
	}
	return names
}
