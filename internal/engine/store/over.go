package store

import (
	"context"

	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Over returns a handle on any source, for the public packages that only read.
// Unless the source is a Store, the handle is good only as a [Reader] itself.
func Over(source Reader) *Store {
	if s, ours := source.(*Store); ours {
		return s
	}
	return &Store{source: source, Verifier: source.Reader()}
}

// Reader returns the half of the handle that reads.
func (s *Store) Reader() *Verifier { return s.Verifier }

// Files returns the repository's files as its readers see them.
func (s *Store) Files() *Files { return s.files }

// Shards implements [Reader].
func (s *Store) Shards() ([]ShardInfo, error) { return s.source.Shards() }

// Log implements [Reader].
func (s *Store) Log(shard string, q Query) Records { return s.source.Log(shard, q) }

// Follow implements [Reader].
func (s *Store) Follow(ctx context.Context, shard string, q Query) Records {
	return s.source.Follow(ctx, shard, q)
}

// Resolve implements [Reader].
func (s *Store) Resolve(rev string) (*objects.Record, error) { return s.source.Resolve(rev) }

// Verify implements [Reader].
func (s *Store) Verify(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	return s.source.Verify(ctx, options)
}
