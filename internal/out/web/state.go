package web

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// site is one trail that is shown.
type site struct {
	options Options
	open    func() (_ verify.Source, release func() error, _ error)
	// member is the fleet's verdict on it, or nil.
	member *fleet.Member
	state  *state
}

func newSite(options Options) *site {
	return &site{options: options, open: func() (verify.Source, func() error, error) {
		if options.Open == nil {
			return source.Examine(options.Path, store.Options{})
		}
		s, err := options.Open()
		if err != nil {
			return nil, nil, err
		}
		return s, s.Close, nil
	}}
}

// state is a verdict, the files that it is on, and all that has been worked out from them.
type state struct {
	*draw.Assessment
	options *Options
	sums    sums
	// marks counts the findings about this user's mark, which is outside those files.
	marks int

	// store is nil if the trail is too damaged to open.
	store   *store.Store
	release func() error
	source  verify.Source
	index   *index.Index
	atlas   atlas

	memo          map[string]any
	conversations map[sessionKey]*conversation
}

func (st *state) close() error {
	if st == nil || st.release == nil {
		return nil
	}
	return st.release()
}

// refresh brings the state up to the files as they are now. After an error there is none.
func (v *Viewer) refresh(ctx context.Context, s *site, progress func(done, total uint64)) error {
	var earlier sums
	if s.state != nil {
		earlier = s.state.sums
	}
	now, changed := sumsOf(s.options.Path, earlier)
	if st := s.state; earlier != nil && !changed.other && (changed.isNone() || st.entries() >= v.extendsFrom && st.extend(ctx, changed.grown)) && st.marks == st.countMarks() {
		st.sums = now
		return nil
	}
	_ = s.state.close() // it was only read
	s.state = nil
	defer v.total.Store(0)
	st := &state{options: &s.options, memo: map[string]any{}, conversations: map[sessionKey]*conversation{}}
	if err := st.verify(ctx, s, v.progress(progress)); err != nil {
		return errors.Join(err, st.close())
	}
	// If anything but an append got in between, the verdict may be on other bytes than were summed.
	if _, meanwhile := sumsOf(s.options.Path, now); !meanwhile.other {
		st.sums = now
	}
	s.state = st
	return nil
}

// verify takes a new handle, since an old one trusts what it has read for as long as the files' times stay.
func (st *state) verify(ctx context.Context, s *site, progress func(done, total uint64)) error {
	r, release, err := s.open()
	if err != nil {
		return err
	} else if st.release = release; r.Reader() == nil {
		return fault.NotFound("%s is not a dsm repository", st.options.Path)
	}
	st.store = store.Over(r)
	asked := st.options.Verify
	asked.NeedsBody = func(raw []byte) bool { return shape.MayJoin(raw) || chain.MayAttach(raw) }
	st.Assessment = &draw.Assessment{History: draw.NewHistory(), Given: st.options.Verify.Keys, Private: true}
	st.marks = st.countMarks()
	asked.Visit, asked.VisitJournal, asked.Progress = st.visit, true, progress
	if st.Verdict, err = st.store.Verify(ctx, asked); err != nil {
		return err
	} else if s.member != nil {
		addForks(st.Verdict, s.member)
	}
	st.Settle()
	if st.linkFindings(); st.Verdict.OK() {
		st.atlas.extents = nil
	}
	if st.Verdict.Journal == nil {
		st.store = nil
		return nil
	}
	st.source = standing{st.store, st.Verdict}
	if st.index = index.Using(st.source); st.Verdict.OK() { // a part must never be made of what damage has left
		st.index = index.Building(st.source)
	}
	return nil
}

func (st *state) visit(r *objects.Record) error {
	if r.Type == shape.TypeGap {
		_ = chain.ParseBody(r) // it is then a gap with no details
	}
	if st.History.Add(r); !objects.Reserved(r.Shard) {
		st.atlas.add(r)
	}
	return nil
}

func (st *state) countMarks() int {
	if st.store == nil {
		return 0
	}
	findings, err := st.store.Reader().CheckMark()
	if err != nil {
		return -1
	}
	return len(findings)
}

func (st *state) entries() (n uint64) {
	for _, shard := range st.Verdict.Shards {
		n += shard.Total
	}
	return n
}

// extend carries a passing verdict over the entries that were appended to some shards, so that a live
// session does not cost a verification of all. At anything unusual it reports false, and the state is spoilt.
func (st *state) extend(ctx context.Context, grown []string) bool {
	if !st.Verdict.OK() || st.Verdict.Witnesses != nil || slices.Contains(grown, journal.Shard) {
		return false
	}
	for _, name := range grown {
		at := slices.IndexFunc(st.Verdict.Shards, func(s *verdict.Shard) bool { return s.ID == name })
		if at < 0 || !st.extendShard(ctx, st.Verdict.Shards[at]) {
			return false
		}
	}
	clear(st.memo)
	st.Settle()
	return true
}

func (st *state) extendShard(ctx context.Context, shard *verdict.Shard) bool {
	if len(shard.Standing) != 1 || shard.Lifecycle != "" || len(shard.Notes) > 0 {
		return false
	}
	// The ref comes first, so that a live writer cannot put it past what is read. It must name one of these entries.
	const maxRef = 256
	ref, err := disk.ReadFile(st.store.Files().FS, path.Join(chain.RefsDir, shard.ID), maxRef)
	if err != nil {
		return false
	}
	known, named := shard.Total, false
	for r, err := range st.store.Log(shard.ID, chain.Query{From: known - 1}) {
		if err != nil || ctx.Err() != nil || r.Seq < known && r.ID != shard.Tip {
			return false
		}
		if named = named || string(ref) == r.ID.String()+"\n"; r.Seq < known {
			continue
		} else if r.Seq != shard.Total || r.Prev != shard.Tip || r.Erased || r.Type == shape.TypeGap || !st.hasBlobs(r) {
			return false
		}
		_ = st.visit(r) // which never fails
		shard.Total, shard.Verified, shard.Unanchored, shard.Standing[0].Last, shard.Tip = r.Seq+1, r.Seq+1, shard.Unanchored+1, r.Seq, r.ID
		st.forget(r)
	}
	infos, err := st.store.Shards()
	at := slices.IndexFunc(infos, func(info view.ShardInfo) bool { return info.Name == shard.ID })
	return named && err == nil && at >= 0 && infos[at].Problem+infos[at].Pending == "" && st.endsCleanly(shard)
}

// endsCleanly reports whether the pin's last line can be read, and agrees with the shard.
func (st *state) endsCleanly(shard *verdict.Shard) bool {
	for line, err := range st.store.Reader().Reflog(shard.ID) {
		return err == nil && line.Size >= shard.Total && (line.Size > shard.Total || line.Tip == shard.Tip)
	}
	return false
}

func (st *state) hasBlobs(r *objects.Record) bool {
	return !slices.ContainsFunc(r.Blobs, func(blob objects.Blob) bool {
		size, err := st.store.Reader().CheckBlob(blob.ID)
		return err != nil || size != blob.Size
	})
}

// remembered returns what work gave for a key, until the trail changes.
func remembered[T any](st *state, key string, work func() (T, error)) (T, error) {
	const maxKept = 16
	if kept, ok := st.memo[key].(T); ok {
		return kept, nil
	}
	made, err := work()
	if len(st.memo) == maxKept {
		clear(st.memo)
	}
	if err == nil {
		st.memo[key] = made
	}
	return made, err
}

// standing reads the shards that a verdict is on. If that fails it reads on past damage, which the verdict tells of.
type standing struct {
	*store.Store
	verdict *verdict.Report
}

func (s standing) Shards() ([]view.ShardInfo, error) {
	infos, err := s.Store.Shards()
	return slices.DeleteFunc(infos, func(info view.ShardInfo) bool {
		return !slices.ContainsFunc(s.verdict.Shards, func(shard *verdict.Shard) bool { return shard.ID == info.Name })
	}), err
}

func (s standing) Log(shard string, q chain.Query) view.Records {
	if s.verdict.OK() {
		return s.Store.Log(shard, q)
	}
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range s.Store.Log(shard, q) {
			if (r != nil || !errors.Is(err, fault.ErrDamaged)) && !yield(r, err) {
				return
			}
		}
	}
}

// prepare works out beforehand what would keep a first page waiting.
func (st *state) prepare(ctx context.Context) {
	const longSession, allTogether = 1000, 400_000
	if st.store == nil {
		return
	}
	d, _ := st.directory(ctx) // the page that needs it says why not
	_, _ = st.summary(ctx)
	var entries uint64
	for part, s := range d.each {
		if s.Entries > longSession && entries+s.Entries <= allTogether {
			entries += s.Entries
			_, _ = st.conversation(ctx, d.show(part)[0])
		}
	}
}

// now returns the time in the reader's zone.
func (st *state) now() time.Time { return time.Now().In(st.options.Zone) }
