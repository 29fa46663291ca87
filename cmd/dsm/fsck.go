package main

type fsckCmd struct {
	verdictFlags
}

func (c *fsckCmd) Run(e *env) error {
	options := c.options(e)
	s, err := e.open()
	if err != nil {
		return err
	}
	report, err := s.Reader().Fsck(e.Context(), options)
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}
