package main

import "github.com/dsmlog/dsm/internal/agent/index"

type fsckCmd struct {
	verdictFlags
}

func (c *fsckCmd) Run(e *env) error {
	options := c.options(e)
	s, err := e.open()
	if err != nil {
		return err
	}
	report, err := index.Fsck(e.Context(), s.Reader(), options)
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}
