package seal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"hash/maphash"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/base/spelling"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// subject tells the entries that name someone. Its methods are safe for concurrent use,
// once the attachments have been searched.
type subject struct {
	*spelling.Finder
	// blobs has the attachments in which the subject is not plainly absent.
	blobs map[objects.ID]spelling.Result
	// clean has the hashes of labels that were searched in vain, since most come again.
	clean [1 << 12]atomic.Uint64
	seed  maphash.Seed
}

func newSubject(texts []string) (*subject, error) {
	finder, err := spelling.New(texts...)
	return &subject{Finder: finder, blobs: map[objects.ID]spelling.Result{}, seed: maphash.MakeSeed()}, err
}

func (s *subject) inLabel(e *objects.Entry) (result spelling.Result) {
	for _, label := range [...]string{e.SessionID, e.Source, e.Type} {
		hash := maphash.String(s.seed, label)
		if slot := &s.clean[hash%uint64(len(s.clean))]; slot.Load() != hash {
			if in := s.Text([]byte(label)); in == spelling.Found || in == spelling.Embedded {
				result = max(result, in)
			} else {
				slot.Store(hash)
			}
		}
	}
	return result
}

// inBody leaves out the salt and the attachments' IDs, where digits could match by chance.
func (s *subject) inBody(b *objects.Body) spelling.Result {
	result := max(s.Text(b.Metadata), s.Text([]byte(b.Original)), s.Text([]byte(b.Aka)))
	for _, blob := range b.Blobs {
		if in := s.blobs[blob.ID]; in != spelling.Unread { // which is listed by its ID
			result = max(result, in)
		}
		if result = max(result, s.Text([]byte(blob.Name))); result == spelling.Found {
			return result
		}
	}
	if b.Encoding == objects.Base64 {
		encoded, _ := jsonx.String(b.Content)
		if captured, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			return max(result, s.File(bytes.NewReader(captured)))
		}
	}
	return max(result, s.Text(b.Content))
}

func (s *subject) in(r *objects.Record) spelling.Result {
	return max(s.inLabel(&r.Entry), s.inBody(&r.Body))
}

// searchBlobs reads every stored attachment, also those that no entry attaches.
func (s *subject) searchBlobs(ctx context.Context, files *chain.Files) error {
	var ids []objects.ID
	err := disk.Walk(files.FS, chain.BlobsDir, func(name string, _ int64) error {
		if id, ok := chain.BlobID(name); ok {
			ids = append(ids, id)
		}
		return nil
	})
	search := func(id objects.ID) spelling.Result {
		blob, _, err := objects.OpenBlob(files.FS, id)
		if err != nil {
			return spelling.Unread
		}
		defer disk.Close(blob)
		return s.File(blob)
	}
	const memoryOfOne = 3 << 20
	for result := range parallel.Map(slices.Values(ids), func(objects.ID) int { return memoryOfOne }, search) {
		if result != spelling.Absent {
			s.blobs[ids[0]] = max(s.blobs[ids[0]], result)
		}
		if ids = ids[1:]; ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}

// searched is a shard where its entries are.
type searched struct {
	source *view.View
	scope  view.Scope
}

// takeSubject searches every shard, and then takes what answers the intents that it found.
func (p *planner) takeSubject(ctx context.Context, sealed []archive.Lifecycle) error {
	p.query = &chain.Query{Match: func(r *objects.Record) bool { return p.subject.in(r) == spelling.Found }}
	names, err := view.Names(p.s.Files, p.state)
	if err = cmp.Or(err, p.subject.searchBlobs(ctx, p.s.Files)); err != nil {
		return err
	}
	var shards []searched
	intents := map[objects.ID]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(names, journal.Shard)))) {
		shard, err := p.reach(ctx, sealed, name)
		if err == nil && shard.source != nil {
			shards, err = append(shards, shard), p.searchShard(ctx, shard, intents)
		}
		if err != nil {
			return err
		}
	}
	for i := 0; i < len(shards) && len(intents) > 0; i++ {
		if err := p.takeAnswers(ctx, shards[i], intents); err != nil {
			return err
		}
	}
	for id, result := range p.subject.blobs {
		if result == spelling.Found {
			p.blobs[id] = true
		}
	}
	return nil
}

// reach returns no source for a shard that has no entries, or that it lists as unsearched.
func (p *planner) reach(ctx context.Context, sealed []archive.Lifecycle, name string) (shard searched, err error) {
	if p.subject.Holds(name) {
		p.remaining.add(Place{Kind: InShardName, Shard: name})
	}
	source := p.s
	if l, _ := find(sealed, name); l.Pruned {
		if source, err = p.openArchive(ctx, l); err != nil {
			p.unsearched.add(Place{Kind: InPrunedShard, Shard: name})
			_, err = p.shard(name) // for its quarantine
			return shard, cmp.Or(ctx.Err(), err)
		} else if err := p.subject.searchBlobs(ctx, source.Files); err != nil {
			return shard, err
		}
	}
	sc, err := source.ScopeOf(p.state, name)
	switch {
	case errors.Is(err, fault.ErrNotFound):
		return shard, p.noteTornStart(name)
	case err == nil && !objects.Reserved(name):
		_, err = p.shard(name)
	}
	return searched{source, sc}, err
}

// noteTornStart tells of the bytes that a shard has whose first write never finished.
// No erasure can be journaled in it until it has an entry.
func (p *planner) noteTornStart(name string) error {
	note := func(_ string, size int64) error {
		if size > 0 {
			p.unsearched.add(Place{Kind: InTornStart, Shard: name})
		}
		return nil
	}
	return errors.Join(disk.Walk(p.s.Files.FS, chain.PackDir(name), note), disk.Walk(p.s.Files.FS, path.Join(chain.QuarantineDir, name), note))
}

// each yields what a query picks, with the erasures of today's journal. It notes damage and goes on.
func (p *planner) each(ctx context.Context, shard searched, q *chain.Query, visit func(*objects.Record) error) error {
	// No index is asked: a wrong one would leave a body behind unnoticed.
	for r, err := range shard.source.ReadRanges(shard.scope, chain.Whole(shard.scope.Span), q) {
		if errors.Is(err, fault.ErrDamaged) {
			p.unsearched.add(Place{Kind: InDamage, Shard: shard.scope.Shard})
			continue
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if shard.source != p.s {
			r.Erased = p.state.History(r.Shard).IsErased(r.Seq)
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (p *planner) searchShard(ctx context.Context, shard searched, intents map[objects.ID]string) error {
	name := shard.scope.Shard
	var mu sync.Mutex
	passed := map[spelling.Result][]uint64{}
	q := &chain.Query{Match: func(r *objects.Record) bool {
		result := p.subject.in(r)
		if result == spelling.Unread || result == spelling.Embedded {
			mu.Lock()
			defer mu.Unlock()
			passed[result] = append(passed[result], r.Seq)
		}
		return result == spelling.Found
	}}
	err := p.each(ctx, shard, q, func(r *objects.Record) error {
		if objects.Reserved(name) {
			p.remaining.addEntry(InReservedShard, name, r.Seq)
			return nil
		}
		if p.subject.inLabel(&r.Entry) == spelling.Found {
			p.remaining.addEntry(InLabel, name, r.Seq)
		}
		if r.Type == shape.TypeIntent {
			intents[r.ID] = name
		}
		return p.take(r)
	})
	for _, seq := range slices.Sorted(slices.Values(passed[spelling.Unread])) {
		p.unsearched.addEntry(InOpaqueBody, name, seq)
	}
	for _, seq := range slices.Sorted(slices.Values(passed[spelling.Embedded])) {
		p.inWords.addEntry(InLongerWord, name, seq)
	}
	return err
}

// takeAnswers takes the results and file changes of some intents, which need not name the subject.
func (p *planner) takeAnswers(ctx context.Context, shard searched, intents map[objects.ID]string) error {
	name := shard.scope.Shard
	e := p.shards[name]
	if e == nil {
		return nil
	}
	named, elsewhere := e.Entries, false
	e.Entries = nil
	q := &chain.Query{
		Types: []string{shape.TypeResult, shape.TypeFileChange}, NeedsBody: func([]byte) bool { return false },
		Match: func(r *objects.Record) bool {
			return len(r.Links) > 0 && intents[r.Links[0]] != "" && !seqs.Has(named, r.Seq)
		},
	}
	err := p.each(ctx, shard, q, func(r *objects.Record) error {
		elsewhere = elsewhere || intents[r.Links[0]] != name
		return cmp.Or(chain.ParseBody(r), p.take(r))
	})
	answers := e.Entries
	e.Entries = seqs.Union(named, answers)
	if n := len(e.Entries); len(answers) > 0 && (elsewhere || e.Entries[n-1].Last >= e.Entries[0].First+chain.EraseSpan) {
		p.first[name] = answers
	}
	return err
}

// staying drops the entries that go anyway from the places of one kind.
func (p *planner) staying(all places, kind PlaceKind) places {
	for i := range all {
		if place := &all[i]; place.Kind == kind && p.shards[place.Shard] != nil {
			place.Entries = seqs.Subtract(place.Entries, seqs.Union(p.shards[place.Shard].Entries, p.state.History(place.Shard).Erased))
		}
	}
	return slices.DeleteFunc(all, func(place Place) bool { return place.Kind == kind && len(place.Entries) == 0 })
}

// settleUnsearched drops from the unsearched and the spared what goes anyway, and adds the attachments that stay unread.
func (p *planner) settleUnsearched(removed []objects.ID) {
	p.unsearched, p.inWords = p.staying(p.unsearched, InOpaqueBody), p.staying(p.inWords, InLongerWord)
	unread := map[objects.ID]bool{}
	for id, result := range p.subject.blobs {
		if result == spelling.Unread {
			unread[id] = true
		}
	}
	for _, id := range removed {
		delete(unread, id)
	}
	if len(unread) > 0 {
		p.unsearched.add(Place{Kind: InOpaqueAttachment, Blobs: chain.SortedIDs(unread)})
	}
}
