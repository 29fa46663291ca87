package mcp

import (
	"errors"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
)

// errOutOfScope tells a shard that is not for this server from a failure to find out.
var errOutOfScope = errors.New("this server may not read the shard")

// mayRead refuses a shard that the server's key may not write, unless Read names it.
// It asks each time, so that a change to the key holds at once.
func (s *server) mayRead(shard string) error {
	if (journal.Key{Shards: s.Read}).Covers(shard) {
		return nil
	}
	_, _, err := s.store.SignerOf(shard)
	if err == nil || errors.Is(err, view.ErrUnsigned) {
		return nil
	}
	// A server that can read nothing must say why, and not answer that there is nothing.
	if _, noKey := s.store.Signer(); !errors.Is(err, fault.ErrRefused) || noKey != nil && len(s.Read) == 0 {
		return fmt.Errorf("this server reads what its key may write, or --read names: %w", err)
	}
	return fault.Refused("%w %.80q", errOutOfScope, shard).WithHint("its operator can allow that with --read")
}

// readable returns those of some things whose shard may be read.
func readable[T any](s *server, all []T, shardOf func(T) string) ([]T, error) {
	kept := []T{}
	for _, one := range all {
		if err := s.mayRead(shardOf(one)); err == nil {
			kept = append(kept, one)
		} else if !errors.Is(err, errOutOfScope) {
			return nil, err
		}
	}
	return kept, nil
}
