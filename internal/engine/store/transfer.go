package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/overlay"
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

func (r Removal) String() string {
	const maxShown = 8
	var parts []string
	for _, e := range r.Entries[:min(len(r.Entries), maxShown)] {
		parts = append(parts, describe(seqRange{e.First, e.Last + 1}))
	}
	if len(r.Entries) > maxShown {
		parts = append(parts, fmt.Sprintf("and more, %d in all", count(r.Entries)))
	}
	text := fmt.Sprintf("%s of shard %q, %s", r.Kind, r.Shard, strings.Join(parts, ", "))
	if r.Reason != "" {
		text += fmt.Sprintf(" (%q)", r.Reason)
	}
	return text
}

// Fetch brings a mirror up to the pins of origin, all at once or not at all.
// Nothing is put in place before it has been verified.
func (s *Store) Fetch(ctx context.Context, origin *Store, options TransferOptions) (result *Transfer, err error) {
	if _, err := s.MirrorSettings(); err != nil {
		return nil, err
	}
	err = s.mirrorLocked(func() error {
		r, err := receive(ctx, route{origin: origin.Verifier, base: s.mirror, top: s.mirror, dir: overlay.Dir, local: true}, s, options)
		if conflict, ok := errors.AsType[*conflict](err); ok {
			return s.keepProof(conflict)
		} else if err != nil {
			return err
		}
		if err := s.commit(r.stage); err != nil {
			return err
		}
		s.relist(anchorsDir)
		for shard := range r.offers {
			s.relist(packDir(shard))
		}
		if snapshot, err := r.state.Snapshot(); err == nil && len(r.result.Shards) > 0 {
			r.caches[snapshotFile] = snapshot
		}
		for name, data := range r.caches {
			_ = disk.WriteCache(s.mirror, name, data) // it only saves time
		}
		result = r.result
		return nil
	})
	return result, err
}

// Push verifies what a copy that cannot run dsm lacks, and gives publish the
// copy as it should be. The changed files lie in this repository meanwhile, or if
// that cannot be written in a temporary folder.
func (s *Store) Push(ctx context.Context, remote billy.Filesystem, options TransferOptions, publish func(*overlay.Stage) error) (_ *Transfer, err error) {
	lock := disk.NewLock(s.fs, pushLock)
	defer lock.Close()
	top := s.fs
	switch err = lock.Acquire(true, s.options.LockTimeout); {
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
	defer func() { err = errors.Join(err, overlay.RemoveTree(top, outgoingDir)) }()
	r, err := receive(ctx, route{origin: s.Verifier, base: remote, top: top, dir: outgoingDir}, s, options)
	if conflict, ok := errors.AsType[*conflict](err); ok {
		return nil, fault.Refused("%w", conflict).WithHint("each repository is written in one home: push this one somewhere else")
	} else if err != nil {
		return nil, err
	}
	return r.result, publish(r.stage)
}

// sweepOutgoing removes what a killed push staged. A push that is running does so itself.
func (s *Store) sweepOutgoing() error {
	if staged, err := disk.StampOf(s.fs, outgoingDir); err != nil || !staged.Exists() {
		return err
	}
	lock, err := disk.Open(s.fs, pushLock, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer disk.Close(lock)
	if idle, err := disk.TryLock(lock, true); !idle {
		return err
	}
	return overlay.RemoveTree(s.fs, outgoingDir)
}

// Remotes returns the places that this repository has pushed to.
func (s *View) Remotes() ([]string, error) {
	text, err := disk.ReadFile(s.FS, remotesFile, maxSettings)
	if err != nil && !disk.Missing(err) {
		return nil, err
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }), nil
}

// AddRemote notes a place before anything is sent there, so that an erasure can name it.
func (s *Store) AddRemote(url string) error {
	if known, err := s.Remotes(); err != nil || slices.Contains(known, url) {
		return err
	}
	lock := disk.NewLock(s.fs, locksDir+"/remotes")
	defer lock.Close()
	if err := lock.Acquire(true, s.options.LockTimeout); err != nil {
		return err
	}
	known, err := s.Remotes()
	if err != nil || slices.Contains(known, url) {
		return err
	}
	return disk.WriteFile(s.fs, remotesFile, []byte(strings.Join(append(known, url), "\n")+"\n"))
}

// Shared reports whether a path is among those that a copy is made from. The
// rest, such as the quarantine, is never served.
func Shared(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	return path.Clean(name) == name && !strings.Contains(name, `\`) &&
		slices.Contains([]string{formatFile, packsDir, pinsDir, refsDir, blobsDir, anchorsDir}, first)
}

// Shown is [Shared] where dsm itself answers, by a path or over SSH. It adds what a
// verdict on a mirror rests on.
func Shown(name string) bool {
	return Shared(name) || name == MirrorFile || name == conflictsDir ||
		path.Dir(name) == conflictsDir && path.Clean(name) == name && !strings.Contains(name, `\`)
}
