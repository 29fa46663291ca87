package bundle

import (
	"context"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// disclosure is verified shards, ready to be copied for a bundle.
type disclosure struct {
	// Shards are in order of name, without the journal.
	Shards []string
	// Key is an admin's, to sign the bundle with.
	Key *keys.Private
	// Root is the key to give a verifier.
	Root keys.Public
	// Unpinned names the shards with entries past their pins that could not be settled, and so stay behind.
	Unpinned []string

	s      *store.Store
	state  *journal.State
	chosen chain.Query
	pins   map[string]pin.Line
	pruned map[string]bool
	blobs  map[objects.ID]bool
}

// disclose verifies the shards that a bundle is to hold. By default those are all,
// or for a session the ones that have a chosen entry.
// It holds no lock meanwhile, so beside a writer the copy may not agree
// with its journal: the caller verifies it, and tries again.
func disclose(ctx context.Context, s *store.Store, options verify.Options, chosen chain.Query) (*disclosure, error) {
	unpinned, err := settle(s, options.Shards)
	if err != nil {
		return nil, err
	}
	r, err := s.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	d := &disclosure{s: s, state: r.State, chosen: chosen,
		pins: map[string]pin.Line{journal.Shard: r.Check.Pin}, pruned: map[string]bool{}, blobs: map[objects.ID]bool{}}
	if !r.Identity.Signed {
		return nil, fault.Refused("the repository is not signed, so nothing could vouch for a bundle's files").
			WithHint("hand over a page with: dsm report, or the entries with: dsm export")
	}
	if d.Key, err = s.Admin(r.State, "bundling"); err != nil {
		return nil, err
	}
	lineage := r.Lineage()
	if d.Root = lineage[len(lineage)-1]; r.Check.Result.PinStatus == verdict.AheadOfPin {
		// What a power cut kept from the pin may be a revocation, which must not stay behind.
		settle := func() error { _, err := s.Record(nil, nil); return err }
		if err := s.Locked(store.Shared, "", settle); err != nil {
			return nil, err
		}
		d.pins[journal.Shard] = pin.Line{Size: r.At.Size, Time: s.Files().Now()}
	}
	if err := d.choose(options.Shards); err != nil {
		return nil, err
	}
	sizes, holders := map[string]uint64{}, map[string]bool{}
	for _, name := range d.Shards {
		sizes[name] = d.pins[name].Size
	}
	join(s, &d.chosen, sizes)
	if chosen.Session != "" && len(options.Shards) == 0 {
		// All are verified and no index is asked, so that no part of the session is missed.
		options.NeedsBody = func([]byte) bool { return false }
		options.Visit = func(r *objects.Record) error {
			if !d.chosen.Withholds(&r.Entry) {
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
		if err := s.Reader().RefuseLostErasures(d.state, r.ID); err != nil {
			return nil, err
		}
		if d.pruned[r.ID] = r.Pruned; slices.Contains(unpinned, r.ID) && slices.Contains(d.Shards, r.ID) {
			d.Unpinned = append(d.Unpinned, r.ID)
		}
	}
	return d, nil
}

// settle pins what a power cut kept from the pins of the shards, or of all, as their next
// writers would. It returns those where it could not, as on a medium that is only read.
func settle(s *store.Store, named []string) (unpinned []string, err error) {
	known, err := s.Reader().QuickJournal()
	if err != nil {
		return nil, err
	}
	scopes, err := s.Reader().AllScopes(known.State, func(name string) bool { return len(named) == 0 || slices.Contains(named, name) })
	for _, sc := range scopes {
		recoverTail := func() error {
			state, _, err := s.SettleAsAdmin(sc.Shard, "bundling")
			if err != nil {
				return err
			}
			tail, err := s.LoadTail(state, sc.Shard)
			if err == nil {
				tail.Close()
			}
			return err
		}
		// If damage is the cause, verification reports it.
		if sc.To > sc.Pin.Size && s.Locked(store.Shared, sc.Shard, recoverTail) != nil {
			unpinned = append(unpinned, sc.Shard)
		}
	}
	return unpinned, err
}

// choose picks the shards and reads their pins, before they are verified.
func (d *disclosure) choose(named []string) error {
	known := view.JournaledShards(d.state)
	d.Shards = slices.DeleteFunc(slices.Clone(known), func(name string) bool { return len(named) > 0 && !slices.Contains(named, name) })
	for _, name := range named {
		if name != journal.Shard && !slices.Contains(known, name) {
			return view.NoSuchShard(name)
		}
	}
	if len(d.Shards) == 0 {
		return fault.NotFound("there is no shard to bundle").WithHint("list the shards with: dsm status")
	}
	for _, name := range d.Shards {
		if shard := d.state.Shard(name); shard.Cutting() {
			return fault.Refused("a truncation of shard %q is not finished", name).WithHint("finish it with: dsm reconcile --shard %s", name)
		}
		d.pins[name], _ = pin.Last(d.s.Files().FS, name) // verification reports a damaged one
	}
	return nil
}

// Copy writes the journal, its anchors and the shards as far as they are pinned,
// with only the chosen bodies and their attachments. Indexes name what bodies
// hold, and stay behind. It returns where each shard ends, unless that is pruned.
func (d *disclosure) Copy(ctx context.Context, write chain.FileWriter) (map[string]journal.Mark, error) {
	if err := write.Bytes(chain.FormatFile, []byte(chain.BundleFormat)); err != nil {
		return nil, err
	}
	ends := map[string]journal.Mark{}
	for _, shard := range append([]string{journal.Shard}, d.Shards...) {
		if d.pruned[shard] {
			continue
		}
		end, err := d.s.Files().CopyShard(ctx, d.state, shard, d.pins[shard], d.chosen, d.blobs, write)
		if err != nil {
			return nil, err
		}
		ends[shard] = end
	}
	if err := d.copyAnchors(ends[journal.Shard].Size, write); err != nil {
		return nil, err
	}
	return ends, d.s.Files().WriteBlobs(d.blobs, write)
}

// copyAnchors writes the newest checkpoint of the journal's first entries with each kind of evidence.
func (d *disclosure) copyAnchors(size uint64, write chain.FileWriter) error {
	anchors, err := d.s.Reader().NewestEvidence(size)
	for _, a := range anchors {
		for _, file := range a.Files {
			if err := write.Bytes(file.Path, file.Data); err != nil {
				return err
			}
		}
	}
	return err
}

// sessionLabel returns the one label that the chosen entries of a session have, in
// the given shards or in all.
func sessionLabel(s *store.Store, chosen chain.Query, shards []string) (string, error) {
	session := chosen.Session
	if !view.HoldsAddress(session) {
		return session, nil
	}
	label := ""
	for r, err := range s.Log("", chosen) {
		if err != nil {
			return "", err
		} else if len(shards) > 0 && !slices.Contains(shards, r.Shard) {
			continue
		} else if label != "" && label != r.SessionID {
			return "", fault.Refused("the session was recorded under two labels, %s and %s, and a bundle is of one", label, r.SessionID).
				WithHint("bundle each by itself: name the one that starts with %s, or narrow the choice with --shard, --since and --until", view.PseudonymPrefix)
		}
		label = r.SessionID
	}
	if label == "" {
		return session, nil
	}
	return strings.Clone(label), nil
}
