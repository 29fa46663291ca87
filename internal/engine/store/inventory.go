package store

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

// Counts is what a repository holds. Shards and Entries leave the journal out.
type Counts struct {
	Shards          int    `json:"shards"`
	Entries         uint64 `json:"entries"`
	Packs           int    `json:"packs"`
	PackBytes       int64  `json:"pack_bytes"`
	IndexBytes      int64  `json:"index_bytes"`
	Blobs           int    `json:"blobs"`
	BlobBytes       int64  `json:"blob_bytes"`
	QuarantineBytes int64  `json:"quarantine_bytes"`
}

// CountObjects counts without verifying.
func (s *View) CountObjects() (n Counts, err error) {
	r, err := s.quickJournal()
	if err != nil {
		return n, err
	}
	scopes, err := s.allScopes(r.State, func(string) bool { return true })
	for _, sc := range scopes {
		n.Shards, n.Entries = n.Shards+1, n.Entries+sc.to
	}
	for _, dir := range []string{packsDir, blobsDir, quarantineDir} {
		err = errors.Join(err, disk.Walk(s.FS, dir, func(name string, size int64) error {
			switch {
			case dir == quarantineDir:
				n.QuarantineBytes += size
			case dir == blobsDir:
				n.Blobs, n.BlobBytes = n.Blobs+1, n.BlobBytes+size
			case path.Ext(name) == ".pack":
				n.Packs, n.PackBytes = n.Packs+1, n.PackBytes+size
			case path.Ext(name) == ".idx":
				n.IndexBytes += size
			}
			return nil
		}))
	}
	return n, err
}

// PackReport is the result of checking one pack on its own.
type PackReport struct {
	File     string            `json:"file"`
	Shard    string            `json:"shard_id"`
	First    uint64            `json:"first_seq"`
	Entries  uint64            `json:"entries"`
	Frames   int               `json:"frames"`
	Bytes    int64             `json:"bytes"`
	Findings []verdict.Finding `json:"findings"`
}

// VerifyPacks checks the checksums, hashes, links, signatures and index of the
// given packs, or of all. It does not judge authority or completeness: Verify does.
func (s *Verifier) VerifyPacks(ctx context.Context, paths ...string) (reports []PackReport, err error) {
	identity, err := s.Identity()
	if err != nil {
		return nil, err
	}
	all := len(paths) == 0
	if all {
		err := disk.Walk(s.FS, packsDir, func(name string, _ int64) error {
			if path.Ext(name) == ".pack" {
				paths = append(paths, name)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	reports = []PackReport{}
	for _, name := range paths {
		report, err := s.verifyPack(ctx, identity, name)
		if all && errors.Is(err, fault.ErrNotFound) { // a stray, or closed or merged meanwhile
			continue
		} else if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	return reports, nil
}

// openByPath opens a pack named from the repository's root or the working directory.
func (s *Verifier) openByPath(name string) (p *packFile, err error) {
	inside := filepath.ToSlash(name)
	if absolute, err := filepath.Abs(name); err == nil && strings.HasPrefix(absolute, s.Dir()+string(filepath.Separator)) {
		inside = filepath.ToSlash(absolute[len(s.Dir())+1:])
	}
	if stem, isIndex := strings.CutSuffix(inside, ".idx"); isIndex {
		inside = stem + ".pack"
	}
	shard := path.Base(path.Dir(inside))
	if objects.CheckShardName(shard) == nil && inside == openPackPath(shard) {
		p, err = s.openOpenPack(shard)
	} else if closed, ok := parsePackName(shard, path.Base(inside)); ok && objects.CheckShardName(shard) == nil && inside == closed.path() {
		p, err = s.openPackFile(inside, closed)
	}
	if p == nil && (err == nil || disk.Missing(err)) {
		return nil, fault.NotFound("%s is not a pack of this repository", name).WithHint("list the packs with: dsm verify-pack")
	}
	return p, err
}

func (s *Verifier) verifyPack(ctx context.Context, identity journal.Identity, name string) (PackReport, error) {
	p, err := s.openByPath(name)
	if err != nil {
		return PackReport{}, err
	}
	defer p.close()
	r, err := s.quickJournal()
	if err != nil {
		return PackReport{}, err
	}
	report := PackReport{File: p.path, Shard: p.shard, Bytes: p.Size()}
	if p.first != unbounded {
		report.First = p.first
	}
	var claims []journal.Claim
	if r.Shard(p.shard).Truncations > 0 { // a truncation stands in for a signature
		if r, err = s.fullJournal(); err != nil {
			return report, err
		}
		for _, claim := range r.History(p.shard).Claims {
			if claim.Vouches && claim.Size > report.First && claim.Size <= p.end && !p.isOpen() {
				claims = append(claims, claim)
			}
		}
	}
	c, blocks, err := s.checkPack(ctx, p, identity, report.First, claims)
	if report.Frames = blocks; err != nil {
		return report, err
	}
	if report.Entries = c.next - report.First; c.result.Status == verdict.OK && !p.isOpen() {
		p.size = p.Size()
		if err := s.judgeIndex(c.result, p.closedPack); err != nil {
			return report, err
		}
	}
	report.Findings = c.result.Findings
	return report, nil
}

// judgeIndex fails a shard whose index could mislead a lookup. A missing one only slows it.
func (s *Files) judgeIndex(r *verdict.Shard, p closedPack) error {
	stamps := func() (both [2]disk.Stamp, err error) {
		if both[0], err = disk.StampOf(s.FS, p.path()); err == nil {
			both[1], err = disk.StampOf(s.FS, p.indexPath())
		}
		return both, err
	}
	before, err := stamps()
	if err != nil {
		return err
	}
	if !before[1].Exists() {
		r.Note(verdict.Finding{Code: "index_missing", File: p.indexPath(), Message: "the pack has no index, which only slows lookups", Hint: "dsm gc"})
		return nil
	}
	sound, cause := s.indexIsSound(p)
	after, err := stamps()
	switch {
	case err != nil || sound || !after[0].Exists() || !before[0].Equal(after[0]) || !before[1].Equal(after[1]):
		return err // gc was at work on it
	case cause != nil && !errors.Is(cause, fault.ErrDamaged):
		return cause
	}
	r.Fail(verdict.Tampered, verdict.Finding{Code: "index_damaged", File: p.indexPath(), Hint: "rebuild it with: dsm gc",
		Message: fmt.Sprintf("%v, or is not this pack's; the entries do not depend on it", pack.ErrBadIndex)})
	return nil
}
