package index

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/verdict"
)

// GC is [upkeep.GC], after which each closed pack has a sound part of this
// user's, and no other. A pack that does not verify gets none.
func GC(ctx context.Context, s *store.Store, progress func(done, total uint64)) (upkeep.GCStats, error) {
	stats, err := upkeep.GC(ctx, s, progress)
	if err != nil && !errors.Is(err, fault.ErrDamaged) || !s.Reader().HasParts() {
		return stats, err
	}
	return stats, cmp.Or(err, Building(s).renew(ctx, s))
}

func (x *Index) renew(ctx context.Context, s *store.Store) error {
	shards, err := verify.ShardNames(s)
	if err != nil {
		return err
	}
	var stretches []*view.Stretch
	for _, shard := range shards {
		some, err := x.stretches(shard)
		if err != nil && !errors.Is(err, fault.ErrNotFound) { // pruned meanwhile
			return err
		}
		stretches = append(stretches, slices.DeleteFunc(some, func(st *view.Stretch) bool { return !x.keeps(st) })...)
	}
	kept := make([]string, len(stretches))
	for i, st := range stretches {
		kept[i] = st.PartPath(x.sealer().name)
	}
	if err := s.Files().SweepParts(kept); err != nil {
		return err
	}
	// A part that cannot be made or kept costs only time.
	renew := func(st *view.Stretch) bool {
		return x.consult(ctx, st, true, func(p *part) error { _, err := p.contents(); return err })
	}
	for range parallel.Map(slices.Values(stretches), weigh, renew) {
		if ctx.Err() != nil {
			break
		}
	}
	return ctx.Err()
}

// contents returns a part's sections, and puts them in memory.
func (p *part) contents() ([][]byte, error) {
	for i := len(p.sections); i+1 < len(p.offsets); i++ {
		section, err := p.section(i)
		if err != nil {
			return nil, err
		}
		p.sections = append(p.sections, section)
	}
	return p.sections, nil
}

// Fsck is [verify.Reader.Fsck] that also checks the parts which this user would read. It
// fails one that readers would believe and that its pack does not give, and notes a damaged one.
func Fsck(ctx context.Context, s *verify.Reader, options verify.Options) (*verdict.Report, error) {
	report, err := s.Fsck(ctx, options)
	if err != nil {
		return nil, err
	}
	x := Using(s)
	for _, shard := range report.Shards {
		if shard.Status != verdict.OK || shard.Pruned {
			continue // the packs come first
		}
		stretches, err := x.stretches(shard.ID)
		if err != nil && !errors.Is(err, fault.ErrNotFound) {
			return nil, err
		}
		type judged struct {
			path string
			err  error
		}
		for j := range parallel.Map(slices.Values(stretches), weigh, func(st *view.Stretch) judged {
			return judged{st.PartPath(x.sealer().name), x.judge(ctx, st)}
		}) {
			switch {
			case errors.Is(j.err, errForged):
				report.Fail(verdict.Tampered, verdict.Finding{Code: "cache_forged", File: j.path, Message: j.err.Error(),
					Hint: "its forger has read " + local.IndexSecretName + " in dsm's configuration folder; remove that, then run: dsm gc"})
			case errors.Is(j.err, errBadPart):
				report.Notes = append(report.Notes, verdict.Finding{Code: "cache_damaged", File: j.path, Hint: "dsm gc",
					Message: "this part of the index is damaged; readers pass over it"})
			case j.err != nil:
				return nil, j.err
			}
		}
	}
	return report, nil
}

var errForged = errors.New("this part of the index is not what its pack says")

func (x *Index) judge(ctx context.Context, st *view.Stretch) error {
	if !x.keeps(st) {
		return nil
	}
	before := st.PartStamp(x.sealer().name)
	err := x.compare(ctx, st)
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	// Readers, gc and erasures may all be at work.
	now, listErr := x.stretches(st.Shard)
	if listErr != nil || !slices.ContainsFunc(now, func(other *view.Stretch) bool { return other.Stamp == st.Stamp }) ||
		!before.Equal(st.PartStamp(x.sealer().name)) || disk.Missing(err) {
		return nil //nolint:nilerr // what was compared is gone
	}
	return err
}

func (x *Index) compare(ctx context.Context, st *view.Stretch) error {
	stored, err := x.sealer().open(st)
	if err != nil && !disk.Missing(err) {
		return errBadPart // whatever it is, readers cannot open it either
	} else if err != nil || !stored.stands() {
		return nil //nolint:nilerr // no part, or one that is out of date
	}
	if _, err := stored.contents(); err != nil {
		return errBadPart
	}
	want, err := x.build(ctx, st, stored.hasWords)
	if err != nil {
		return err
	}
	if !want.whole || !bytes.Equal(want.encodeHeader(nil), stored.encodeHeader(nil)) || !slices.EqualFunc(want.sections, stored.sections, bytes.Equal) {
		return errForged
	}
	return nil
}
