package main

type revParseCmd struct {
	Revs  []string `arg:"" name:"rev" help:"What to resolve."`
	Short bool     `help:"Print the first 12 hex digits only."`
}

func (c *revParseCmd) Help() string { return revHelp }

func (c *revParseCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	for _, rev := range c.Revs {
		object, err := s.Reader().Object(rev)
		if err != nil {
			return err
		}
		if c.Short {
			e.Printf("%s\n", object.ID.Short())
		} else {
			e.PrintID(object.ID)
		}
	}
	return nil
}
