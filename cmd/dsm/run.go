package main

import (
	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/in/wrap"
)

type runCmd struct {
	wrapFlags
	Action string `placeholder:"NAME" help:"The action's name. Default: the program's."`
	Source string `default:"run" placeholder:"NAME" help:"Who or what acted."`
}

func (c *runCmd) Help() string {
	return "Streams, signals and the exit code pass through. The code is 125 if dsm refuses or fails, " +
		"126 if the program cannot be run and 127 if it is not found."
}

func (c *runCmd) Run(e *env) error {
	return c.wrap(e, wrap.Job{Action: c.Action, Labels: record.Labels{Source: c.Source}}, wrap.Run)
}
