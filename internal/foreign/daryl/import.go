package daryl

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// commitSize is how much of the source goes into one durable commit.
const commitSize = 1 << 20

// Source is a Daryl directory that has passed verification.
type Source struct {
	report *verdict.Report
	checks []*verification
}

// Imported says what became of one shard.
type Imported struct {
	// From is the shard's id in Daryl. Shard differs if dsm cannot use that name.
	From    string `json:"source_shard"`
	Shard   string `json:"shard"`
	Added   uint64 `json:"added"`
	Present uint64 `json:"already_present"`
}

// Source verifies the chosen shards, or all of them, for import. It refuses a
// directory that fails, and one that lacks a pin unless that is allowed.
func (d *Dir) Source(ctx context.Context, opts verify.Options, allowUnpinned bool) (*Source, error) {
	for _, id := range opts.Shards {
		if _, err := d.shard(id); err != nil {
			return nil, err
		}
	}
	report, checks, err := d.verify(ctx, opts, withSums)
	if err != nil {
		return nil, err
	}
	if len(report.Findings) > 0 {
		return nil, fault.NotFound("%s", report.Findings[0].Message)
	}
	for _, s := range report.Shards {
		if s.Status == verdict.OK || report.Status == verdict.Unpinned && allowUnpinned || s.Status != report.Status {
			continue
		}
		hint := d.command("verify")
		if s.Status == verdict.Unpinned {
			hint = "restore the pin, or take the shard as it is with --allow-unpinned"
		}
		return nil, fault.Damaged("nothing was imported: shard %q is %s: %s", s.ID, s.Status, placed(s.Findings[0])).WithHint("%s", hint)
	}
	return &Source{report, checks}, nil
}

// Warnings returns what the verdict noted or was told to allow.
func (src *Source) Warnings() (warnings []string) {
	for _, f := range src.report.Notes {
		warnings = append(warnings, placed(f))
	}
	for _, s := range src.report.Shards {
		for _, f := range slices.Concat(s.Findings, s.Notes) {
			warnings = append(warnings, s.ID+": "+placed(f))
		}
	}
	return warnings
}

func placed(f verdict.Finding) string {
	if f.Line == 0 {
		return f.Message
	}
	return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message)
}

// Import appends the entries that s does not hold yet. They come from the very
// bytes that were verified, whatever has happened to the files since. On an
// error it returns the shards that were finished, and can be run again.
func (src *Source) Import(ctx context.Context, s *store.Store) ([]Imported, error) {
	existing, err := s.Shards()
	if err != nil {
		return nil, err
	}
	var taken []string
	for _, info := range existing {
		taken = append(taken, info.Name)
	}
	done := []Imported{}
	for _, v := range src.checks {
		im := &importer{store: s, Imported: Imported{From: v.id, Shard: nativeName(v.id, taken)}, links: targets{}, ids: map[uint64]objects.ID{}}
		if err := im.run(ctx, v, slices.Contains(taken, im.Shard)); err != nil {
			return done, fmt.Errorf("importing shard %q: %w", v.id, err)
		}
		im.Present = im.total - im.Added
		done, taken = append(done, im.Imported), append(taken, im.Shard)
	}
	return done, nil
}

// nativeName returns id if dsm can use it, and otherwise a name that resembles
// it and is the same on every run.
func nativeName(id string, taken []string) string {
	clashes := slices.ContainsFunc(taken, func(name string) bool { return name != id && strings.EqualFold(name, id) })
	if (objects.CheckNewShardName(id) == nil || slices.Contains(taken, id)) && !objects.Reserved(id) && !clashes {
		return id
	}
	legal := strings.Map(func(r rune) rune {
		if objects.CheckShardName("a"+string(r)) != nil {
			return '-'
		}
		return r
	}, id)
	name := strings.TrimLeft(legal[:min(len(legal), 100)]+"-", "._-") + objects.Sum([]byte(id)).Short()
	if objects.CheckNewShardName(name) != nil && !slices.Contains(taken, name) { // such as nul.txt
		return strings.ReplaceAll(name, ".", "-")
	}
	return name
}

// importer copies one shard.
type importer struct {
	Imported
	total uint64 // entries of the source met so far
	store *store.Store
	links targets
	// ids holds the new ID of each stored entry that can be linked to, by its
	// seq in the source.
	ids map[uint64]objects.ID

	held    func() (*objects.Record, error, bool) // the destination's records; nil once read
	nextSeq uint64                                // the destination's size when last seen

	pending     []store.Event
	pendingSize int
	linkable    []int // indexes of pending
}

func (im *importer) run(ctx context.Context, v *verification, exists bool) error {
	if exists {
		var stop func()
		im.held, stop = iter.Pull2(im.store.Log(im.Shard, chain.Query{}))
		defer stop()
	}
	err := v.scan(ctx, v.dir.reread(v.extents), withRecords, func(b *batch) error {
		for i := range b.entries {
			if err := im.add(b.entries[i].mapped); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if extra, err := im.counterpart(nil); err != nil {
		return err
	} else if extra != nil {
		return fault.Refused("the source ends after %d entries, but %s@%d came from a later one: it has been cut, or is an old copy",
			im.total, im.Shard, extra.Seq).WithHint("see it with: dsm show %s@%d", im.Shard, extra.Seq)
	}
	return im.commit()
}

// counterpart returns the destination's next imported record, or nil. Erasure
// destroys the mark of import, so then the labels of want have to do.
func (im *importer) counterpart(want *objects.Record) (*objects.Record, error) {
	for im.held != nil {
		r, err, ok := im.held()
		if !ok || err != nil {
			im.held = nil
			return nil, err
		}
		im.nextSeq = r.Seq + 1
		if r.Aka != "" || r.Erased && want != nil &&
			r.Time.Equal(want.Time) && r.Type == want.Type && r.SessionID == want.SessionID && r.Source == want.Source {
			return r, nil
		}
	}
	return nil, nil
}

func (im *importer) add(m *mapped) error {
	seq := im.total
	im.total++
	im.links.add(m, target{seq: seq})
	switch held, err := im.counterpart(m.record); {
	case err != nil:
		return err
	case held == nil:
		return im.queue(m, seq)
	case !held.Erased && held.Aka != m.record.Aka:
		return fault.Refused("its entry %d is %s, but %s@%d was imported as %s: this is another history",
			seq, m.record.Aka, im.Shard, held.Seq, held.Aka).WithHint("import it into a repository of its own")
	case len(m.names) > 0:
		im.ids[seq] = held.ID
	}
	return nil
}

func (im *importer) queue(m *mapped, seq uint64) error {
	r := m.record
	event := store.Event{Type: r.Type, SessionID: r.SessionID, Source: r.Source, Time: r.Time, Body: r.Body}
	for _, at := range im.links.cited(m, seq) {
		id, stored := im.ids[at.seq]
		back := int(seq - at.seq)
		if stored {
			back = 0
		}
		event.Links, event.LinksBack = append(event.Links, id), append(event.LinksBack, back)
	}
	// A body holds the line twice, the second time with its quotes escaped.
	if len(r.Original) > objects.MaxBody/4 {
		blob, err := im.store.PutBlob("original.jsonl", strings.NewReader(r.Original))
		if err != nil {
			return err
		}
		event.Original, event.Blobs = "", []objects.Blob{blob}
	}
	if len(m.names) > 0 {
		im.linkable = append(im.linkable, len(im.pending))
	}
	im.pending = append(im.pending, event)
	if im.pendingSize += len(r.Original); im.pendingSize < commitSize {
		return nil
	}
	return im.commit()
}

func (im *importer) commit() error {
	if len(im.pending) == 0 {
		return nil
	}
	ids, err := im.store.Transact(im.Shard, func(store.Position) ([]store.Event, error) { return im.pending, im.checkAlone() })
	if err != nil {
		return err
	}
	first := im.total - uint64(len(ids))
	for _, i := range im.linkable {
		im.ids[first+uint64(i)] = ids[i]
	}
	im.Added += uint64(len(ids))
	im.nextSeq += uint64(len(ids))
	im.pending, im.pendingSize, im.linkable = nil, 0, im.linkable[:0]
	return nil
}

// checkAlone fails if another import has written since this one last looked,
// which would store entries twice. Agents may go on appending.
func (im *importer) checkAlone() error {
	for r, err := range im.store.Log(im.Shard, chain.Query{From: im.nextSeq}) {
		switch {
		case errors.Is(err, fault.ErrNotFound) && im.nextSeq == 0:
			return nil
		case err != nil:
			return err
		case r.Aka != "":
			return fault.Refused("another import is writing to %s", im.Shard).WithHint("run this one again when it has finished")
		}
		im.nextSeq = r.Seq + 1
	}
	return nil
}
