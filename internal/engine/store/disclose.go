package store

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// BundleFormat is a bundle's file "format". It keeps an unpacked one from being
// opened as a repository.
const BundleFormat = "dsm bundle, format 1\n"

// OpenBundle opens the files of a bundle, in which the bodies that disclosed
// withholds may be absent. The caller checks that an admin signed that choice.
func OpenBundle(fsys billy.Filesystem, disclosed Query) *Store {
	s := newStore(fsys, Options{})
	s.disclosed = &disclosed
	return s
}

// Withholds reports whether a bundle made for q leaves out an entry's body. Only
// labels decide, so whoever holds the bundle can tell that no chosen body is missing.
func (q *Query) Withholds(e *objects.Entry) bool {
	return e.Shard != journal.Shard && !q.matchesEntry(e)
}

// Disclosure is verified shards, ready to be copied for a bundle.
type Disclosure struct {
	// Shards are in order of name, without the journal.
	Shards []string
	// Key is an admin's, to sign the bundle with.
	Key *keys.Private
	// Root is the key to give a verifier.
	Root keys.Public
	// Unpinned names the shards with entries past their pins, which stay behind.
	Unpinned []string

	s      *Store
	state  *journal.State
	chosen Query
	pins   map[string]pin.Line
	pruned map[string]bool
	mu     sync.Mutex
	blobs  map[objects.ID]bool
}

// Disclose verifies the shards that a bundle is to hold. By default those are all,
// or for a session the ones that have a chosen entry.
// It makes no writer wait, so beside a writer the copy may not agree
// with its journal: the caller verifies it, and tries again.
func (s *Store) Disclose(ctx context.Context, options VerifyOptions, chosen Query) (*Disclosure, error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	d := &Disclosure{s: s, state: r.State, chosen: chosen,
		pins: map[string]pin.Line{journal.Shard: r.check.pin}, pruned: map[string]bool{}, blobs: map[objects.ID]bool{}}
	if !r.Identity.Signed {
		return nil, fault.Refused("the repository is not signed, so nothing could vouch for a bundle's files").
			WithHint("hand over a page with: dsm report, or the entries with: dsm export")
	}
	if d.Key, err = s.admin(r.State, "bundling"); err != nil {
		return nil, err
	}
	lineage := r.Lineage()
	if d.Root = lineage[len(lineage)-1]; r.check.result.PinStatus == verdict.AheadOfPin {
		// What a power cut kept from the pin may be a revocation, which must not stay behind.
		settle := func() error { _, err := s.record(nil, nil); return err }
		if err := s.locked(shared, "", settle); err != nil {
			return nil, err
		}
		d.pins[journal.Shard] = pin.Line{Size: r.At.Size, Time: s.now()}
	}
	if err := d.choose(options.Shards); err != nil {
		return nil, err
	}
	holders := map[string]bool{}
	if chosen.Session != "" && len(options.Shards) == 0 {
		// All are verified and no index is asked, so that no part of the session is missed.
		options.NeedsBody = func([]byte) bool { return false }
		options.Visit = func(r *objects.Record) error {
			if !chosen.Withholds(&r.Entry) {
				holders[r.Shard] = true
			}
			return nil
		}
	}
	options.Shards, options.EveryAnchor = d.Shards, true
	report, err := s.Verify(ctx, options)
	if err != nil {
		return nil, err
	}
	if !report.OK() {
		return nil, fault.Damaged("the trail does not verify, so it cannot be bundled: %s", FirstFinding(report).Message).
			WithHint("see why with: dsm verify, or show the damage with: dsm report -o FILE.html")
	}
	if len(holders) > 0 {
		d.Shards = slices.DeleteFunc(d.Shards, func(name string) bool { return !holders[name] })
	}
	for _, r := range report.Shards {
		if err := s.refuseLostErasures(d.state, r.ID); err != nil {
			return nil, err
		}
		if d.pruned[r.ID] = r.Pruned; r.PinStatus == verdict.AheadOfPin && slices.Contains(d.Shards, r.ID) {
			d.Unpinned = append(d.Unpinned, r.ID)
		}
	}
	return d, nil
}

// choose settles the shards and reads their pins, before they are verified.
func (d *Disclosure) choose(named []string) error {
	known := journaledShards(d.state)
	d.Shards = slices.DeleteFunc(slices.Clone(known), func(name string) bool { return len(named) > 0 && !slices.Contains(named, name) })
	for _, name := range named {
		if name != journal.Shard && !slices.Contains(known, name) {
			return noSuchShard(name)
		}
	}
	if len(d.Shards) == 0 {
		return fault.NotFound("there is no shard to bundle").WithHint("list the shards with: dsm status")
	}
	for _, name := range d.Shards {
		if shard := d.state.Shard(name); shard.Cutting() {
			return fault.Refused("a truncation of shard %q is not finished", name).WithHint("finish it with: dsm reconcile --shard %s", name)
		}
		d.pins[name], _ = pin.Last(d.s.fs, name) // verification reports a damaged one
	}
	return nil
}

// Copy writes the journal, its anchors and the shards as far as they are pinned,
// with only the chosen bodies and their attachments. Indexes name what bodies
// hold, and stay behind. It returns where each shard ends, unless that is pruned.
func (d *Disclosure) Copy(ctx context.Context, write FileWriter) (map[string]journal.Mark, error) {
	if err := write.Bytes(formatFile, []byte(BundleFormat)); err != nil {
		return nil, err
	}
	ends := map[string]journal.Mark{}
	for _, shard := range append([]string{journal.Shard}, d.Shards...) {
		if d.pruned[shard] {
			continue
		}
		end, err := d.copyPacks(ctx, shard, write)
		if err == nil {
			err = writeMarks(shard, end, d.pins[shard].Time, write.Bytes)
		}
		if err != nil {
			return nil, err
		}
		ends[shard] = end
	}
	if err := d.copyAnchors(ends[journal.Shard].Size, write); err != nil {
		return nil, err
	}
	return ends, d.s.writeBlobs(d.blobs, write)
}

// copyAnchors writes the checkpoints of the journal's first entries, with their evidence.
func (d *Disclosure) copyAnchors(size uint64, write FileWriter) error {
	for a, err := range d.s.Anchors() {
		if err != nil {
			return err
		}
		for i := 0; a.Holds && a.Checkpoint.Size <= size && i < len(a.Files); i++ {
			if err := write.Bytes(a.Files[i].Path, a.Files[i].Data); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Disclosure) copyPacks(ctx context.Context, shard string, write FileWriter) (end journal.Mark, err error) {
	frames := func(yield func(*frame) bool) {
		decoder := &decoding{shard: shard, keepLines: true, index: true}
		size := func(pc piece) int { return int(pc.size) }
		for f := range decoder.frames(parallel.Map(d.pinned(shard), size, d.blanker(shard))) {
			if f.err == nil && (f.damage != "" || f.first != end.Size) {
				f.err = fault.Damaged("%s changed while it was being copied", f.file)
			}
			if f.err == nil {
				end, f.err = journal.Mark{Size: f.end(), Tip: f.links[len(f.links)-1].id}, ctx.Err()
			}
			if !yield(f) || f.err != nil {
				return
			}
		}
	}
	p, data := closedPack{shard: shard}, []byte(nil)
	size := func(b *rewritten) int { return len(b.Lines) + len(b.stored) }
	for b := range parallel.Map(regroup(frames, d.s.options.FrameLimit), size, (*rewritten).encode) {
		if b.err != nil {
			return end, b.err
		}
		if p.end, data = b.notes.span.End, append(data, b.stored...); len(data) >= 2*d.s.options.PackLimit {
			if err := write.Bytes(p.path(), data); err != nil {
				return end, err
			}
			p.first, data = p.end, data[:0]
		}
	}
	if len(data) > 0 {
		err = write.Bytes(p.path(), data)
	}
	return end, err
}

// pinned yields a shard's blocks up to the one that holds the pinned entry. That
// one goes whole, since a repack may have dropped the signature at the pin.
func (d *Disclosure) pinned(shard string) func(yield func(piece) bool) {
	size := max(d.pins[shard].Size, d.state.Shard(shard).Reached.Size)
	return func(yield func(piece) bool) {
		for pc := range d.s.walk(shard, seqRange{0, size}, size) {
			if pc.want.to = unbounded; !yield(pc) {
				return
			}
		}
	}
}

// blanker returns the edit that drops withheld bodies, and those whose erasure
// this copy has yet to carry out. It notes what the others attach.
func (d *Disclosure) blanker(shard string) func(piece) piece {
	history := d.state.History(shard)
	doomed := func(seq uint64, entry, body []byte) bool {
		var r objects.Record
		if r.Entry.Parse(entry) != nil || d.chosen.Withholds(&r.Entry) || history.IsErased(seq) {
			return true
		}
		if bytes.Contains(body, []byte(`"blobs"`)) && r.Body.Parse(body) == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			for _, blob := range r.Blobs {
				d.blobs[blob.ID] = true
			}
		}
		return false
	}
	return func(pc piece) piece { return pc.without(doomed) }
}

// ShardNames returns the shards that the journal names, as far as it verifies.
func (s *Store) ShardNames() ([]string, error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	return journaledShards(r.State), nil
}

func journaledShards(state *journal.State) []string {
	return slices.DeleteFunc(state.Shards(), func(name string) bool { return name == journal.Shard })
}

// FirstFinding returns the first reason why a report fails.
func FirstFinding(report *verdict.Report) verdict.Finding {
	all := slices.Clone(report.Findings)
	if report.Journal != nil {
		all = slices.Concat(report.Journal.Findings, all)
	}
	for _, shard := range report.Shards {
		all = append(all, shard.Findings...)
	}
	return all[0]
}
