// Package mirror brings a copy of a repository up to its origin, by a fetch or a push.
// It verifies what is new on a stage, which is put in place all at once or not at all.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Consent says which signed removals a copy carries out.
type Consent struct {
	Erasures    bool `json:"erasures,omitempty"`
	Truncations bool `json:"truncations,omitempty"`
	Prunes      bool `json:"prunes,omitempty"`
}

// TransferOptions configures a fetch or a push.
type TransferOptions struct {
	Apply Consent
	// Elsewhere says that the source is not the copy's own origin, and so may be stale.
	Elsewhere bool
	// Progress counts entries.
	Progress func(done, total uint64)
}

// Transfer is what a fetch or a push changed in the copy.
type Transfer struct {
	Origin string `json:"origin"`
	// Key is the key to verify the copy with, and is absent if nothing is signed.
	Key keys.Public `json:"key,omitzero"`
	// Shards lists those that moved, the journal first.
	Shards   []Advance `json:"shards"`
	Blobs    int       `json:"blobs"`
	Anchors  int       `json:"anchors"`
	Removals []Removal `json:"removals"`
	Notes    []string  `json:"notes,omitempty"`
	// Lacking are the attachments that the copy has lost and the source could not give.
	Lacking []objects.ID `json:"lacking_blobs,omitempty"`
}

// Err fails a transfer that was carried out, and yet left the copy incomplete.
func (t *Transfer) Err() error {
	if len(t.Lacking) == 0 {
		return nil
	}
	lost := objects.BlobPath(t.Lacking[0])
	if len(t.Lacking) > 1 {
		lost += fmt.Sprintf(" and %d more", len(t.Lacking)-1)
	}
	return fault.Damaged("the copy has all the entries, but has lost attachments that the source cannot give either: %s", lost).
		WithHint("run dsm verify in the home, mend what it finds, and run this again")
}

// Advance is one shard's move.
type Advance struct {
	Shard string     `json:"shard_id"`
	From  uint64     `json:"old_size"`
	To    uint64     `json:"new_size"`
	Tip   objects.ID `json:"tip,omitzero"`
}

// The kinds of [Removal].
const (
	RemovalErasure    = "erasure"
	RemovalTruncation = "truncation"
	RemovalPrune      = "prune"
)

// Removal is an admin's order to destroy something that the copy held.
type Removal struct {
	Kind    string          `json:"kind"`
	Shard   string          `json:"shard_id"`
	Entries []verdict.Range `json:"entries"`
	Reason  string          `json:"reason,omitempty"`
	Applied bool            `json:"applied"`
}

// String names the order in a message.
func (r Removal) String() string {
	const maxShown = 8
	var parts []string
	for _, e := range r.Entries[:min(len(r.Entries), maxShown)] {
		parts = append(parts, seqs.Describe(seqs.Span{From: e.First, To: e.Last + 1}))
	}
	if len(r.Entries) > maxShown {
		parts = append(parts, fmt.Sprintf("and more, %d in all", seqs.Count(r.Entries)))
	}
	text := fmt.Sprintf("%s of shard %q, %s", r.Kind, r.Shard, strings.Join(parts, ", "))
	if r.Reason != "" {
		text += fmt.Sprintf(" (%q)", r.Reason)
	}
	return text
}

// Fetch brings a mirror up to the pins of origin, all at once or not at all.
// Nothing is put in place before it has been verified.
func Fetch(ctx context.Context, s *store.Store, origin *store.Store, options TransferOptions) (result *Transfer, err error) {
	if _, err := s.Reader().MirrorSettings(); err != nil {
		return nil, err
	}
	err = s.MirrorLocked(func() error {
		defer s.Files().Relist(chain.ConflictsDir)
		r, err := receive(ctx, route{origin: origin.Reader(), base: s.Reader().MirrorFS, top: s.Reader().MirrorFS, dir: overlay.Dir, local: true}, s, options)
		if conflict, ok := errors.AsType[*conflict](err); ok {
			return conflict.refusal(filepath.Join(s.Dir(), conflict.file()), conflict.keep(s.Reader().MirrorFS))
		} else if err != nil {
			return err
		}
		if err := s.Commit(r.stage); err != nil {
			return err
		}
		s.Files().Relist(chain.AnchorsDir)
		for shard := range r.offers {
			s.Files().Relist(chain.PackDir(shard))
		}
		if snapshot, err := r.state.Snapshot(); err == nil && len(r.result.Shards) > 0 {
			r.caches[chain.SnapshotFile] = snapshot
		}
		for name, data := range r.caches {
			_ = disk.WriteCache(s.Reader().MirrorFS, name, data) // it only saves time
		}
		r.keepJournal(s)
		result = r.result
		return nil
	})
	return result, err
}

// Far is a copy that cannot run dsm.
type Far struct {
	Files billy.Filesystem
	// Publish makes a stage's changes to Files.
	Publish func(*overlay.Stage) error
	// Proofs is the address under which a person finds its folder of proofs.
	Proofs string
}

// Push verifies what a copy lacks and publishes that, or else the proof of a conflict. The
// changed files lie in this repository meanwhile, or if that cannot be written in a temporary folder.
func Push(ctx context.Context, s *store.Store, to Far, options TransferOptions) (_ *Transfer, err error) {
	lock := disk.NewLock(s.Files().FS, chain.PushLock)
	defer lock.Close()
	top := s.Files().FS
	switch err = lock.Acquire(true, s.Options.LockTimeout); {
	case disk.ReadOnly(err):
		var dir string
		if dir, err = os.MkdirTemp("", "dsm-push-"); err != nil {
			return nil, err
		}
		top = disk.Dir(dir)
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	case err != nil:
		return nil, err
	}
	defer func() { err = errors.Join(err, overlay.RemoveTree(top, chain.OutgoingDir)) }()
	options.Elsewhere = s.Reader().IsMirror()
	r, err := receive(ctx, route{origin: s.Reader(), base: to.Files, top: top, dir: chain.OutgoingDir}, s, options)
	if conflict, ok := errors.AsType[*conflict](err); ok {
		stage := overlay.NewStage(to.Files, top, chain.OutgoingDir)
		err = conflict.keep(stage)
		proof, _, changesErr := stage.Changes() // none, if the copy has it already
		if err = errors.Join(err, changesErr); err == nil && len(proof) > 0 {
			err = to.Publish(stage)
		}
		return nil, conflict.refusal(to.Proofs+conflict.file(), err)
	} else if err != nil {
		return nil, err
	}
	if err = to.Publish(r.stage); err == nil {
		r.keepJournal(s)
	}
	return r.result, err
}

// AddRemote notes a place before anything is sent there, so that an erasure can name it.
func AddRemote(s *store.Store, url string) error {
	if known, err := s.Reader().Remotes(); err != nil || slices.Contains(known, url) {
		return err
	}
	return store.Holding(s.Files().FS, chain.LocksDir+"/remotes", store.Exclusive, s.Options.LockTimeout, func() error {
		known, err := s.Reader().Remotes()
		if err != nil || slices.Contains(known, url) {
			return err
		}
		return disk.WriteFile(s.Files().FS, chain.RemotesFile, []byte(strings.Join(append(known, url), "\n")+"\n"))
	})
}
