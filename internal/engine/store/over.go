package store

// Over returns a handle on any source, for the public packages that only read.
// Unless the source is a Store, the handle is good for [Store.Source] alone.
func Over(source Reader) *Store {
	if s, ours := source.(*Store); ours {
		return s
	}
	return &Store{over: source}
}

// Source returns what the handle reads: itself, or what [Over] was given.
func (s *Store) Source() Reader {
	if s.over != nil {
		return s.over
	}
	return s
}
