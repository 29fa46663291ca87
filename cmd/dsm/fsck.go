package main

type fsckCmd struct {
	verdictFlags
}

func (c *fsckCmd) Run(e *env) error {
	options, err := c.options(e)
	if err != nil {
		return err
	}
	s, err := e.open()
	if err != nil {
		return err
	}
	report, err := s.Fsck(e.Context(), options)
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}
