package main

import (
	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/verdict"
)

type fsckCmd struct {
	verdictFlags
}

func (c *fsckCmd) Run(e *env) error {
	report, err := c.check(e)
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}

func (c *fsckCmd) check(e *env) (*verdict.Report, error) {
	if e.isPacked() { // whose verdict covers as much
		r, err := e.examined()
		if err != nil {
			return nil, err
		}
		return r.Verify(e.Context(), c.options(e))
	}
	s, err := e.open()
	if err != nil {
		return nil, err
	}
	return index.Fsck(e.Context(), s.Reader(), c.options(e))
}
