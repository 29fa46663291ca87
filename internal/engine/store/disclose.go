package store

import (
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// BundleFormat is a bundle's file "format". It keeps an unpacked one from being
// opened as a repository.
const BundleFormat = "dsm bundle, format 1\n"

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
		d.pins[journal.Shard] = pin.Line{Size: r.At.Size, Time: s.Now()}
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
		return nil, fault.Damaged("the trail does not verify, so it cannot be bundled: %s", report.AllFindings()[0].Message).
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
		end, err := d.s.CopyShard(ctx, d.state, shard, d.pins[shard], d.chosen, d.blobs, write)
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

// ShardNames returns the shards that the journal names, as far as it verifies.
func (s *View) ShardNames() ([]string, error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	return journaledShards(r.State), nil
}

func journaledShards(state *journal.State) []string {
	return slices.DeleteFunc(state.Shards(), func(name string) bool { return name == journal.Shard })
}
