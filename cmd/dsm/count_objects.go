package main

type countObjectsCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *countObjectsCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	n, err := s.Reader().CountObjects()
	if err != nil {
		return err
	}
	if c.JSON {
		return e.PrintJSON(n)
	}
	e.Printf("shards: %d\nentries: %d\npacks: %d\nblobs: %d\n", n.Shards, n.Entries, n.Packs, n.Blobs)
	e.Printf("pack_bytes: %d\nindex_bytes: %d\nblob_bytes: %d\nquarantine_bytes: %d\n", n.PackBytes, n.IndexBytes, n.BlobBytes, n.QuarantineBytes)
	return nil
}
