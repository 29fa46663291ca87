package memory

import (
	"context"
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/objects"
)

// maxLookUps is how many sources are looked up one by one. For more, a pass over
// their shard costs less.
const maxLookUps = 512

var errAllFound = errors.New("every source was found")

// unresolvedSources returns, once each and in order, the sources that cannot be read.
func unresolvedSources(ctx context.Context, r verify.Source, sources []ownedSource) (unresolved []SourceRef, _ error) {
	sought := map[string]map[string]bool{}
	for _, s := range sources {
		if sought[s.Shard] == nil {
			sought[s.Shard] = map[string]bool{}
		}
		sought[s.Shard][normal(s.Entry)] = true
	}
	for shard, refs := range sought {
		if shard == "" {
			continue // to a reader that means every shard
		}
		if err := strikeFound(ctx, r, shard, refs); err != nil {
			return nil, err
		}
	}
	for _, s := range sources {
		if ref := normal(s.Entry); sought[s.Shard][ref] {
			unresolved = append(unresolved, s.SourceRef)
			delete(sought[s.Shard], ref)
		}
	}
	return unresolved, nil
}

// strikeFound deletes the references that name an entry of a shard.
func strikeFound(ctx context.Context, r verify.Source, shard string, refs map[string]bool) error {
	s := r.Reader()
	scan := s == nil || len(refs) > maxLookUps
	for ref := range refs {
		if _, err := objects.ParseID(ref); err != nil || scan {
			scan = true
			break
		}
		if _, err := s.ResolveIn(shard, ref); err == nil {
			delete(refs, ref)
		} else if !meansAbsent(err) {
			return err
		}
	}
	if !scan {
		return nil
	}
	// Unlike some readers' logs, a verifying pass goes on after damage.
	_, err := r.Verify(ctx, verify.Options{Shards: []string{shard}, NeedsBody: needsParsing, Visit: func(record *objects.Record) error {
		aka, sourceID := otherNames(record)
		for _, name := range [...]string{record.ID.String(), aka, sourceID} {
			if name != "" {
				delete(refs, normal(name))
			}
		}
		if len(refs) == 0 {
			return errAllFound
		}
		return nil
	}})
	if errors.Is(err, errAllFound) || meansAbsent(err) {
		return nil
	}
	return err
}

// meansAbsent is true of the errors for an entry or shard that is missing,
// damaged or misnamed.
func meansAbsent(err error) bool {
	return errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrInvalid)
}
