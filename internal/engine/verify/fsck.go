package verify

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/refs"
	"github.com/dsmlog/dsm/verdict"
)

// Fsck is [store.Store.Verify] that also checks bodies' form, unattached blobs, indexes,
// refs, anchors and caches, and notes stray files. It judges the store and not a trail,
// so a repository with no shard passes.
func (rd *Reader) Fsck(ctx context.Context, options Options) (*verdict.Report, error) {
	options.EveryAnchor = true
	if options.Visit == nil { // so that each body is parsed
		options.Visit = func(*objects.Record) error { return nil }
	}
	v := &verification{s: rd, options: options}
	report, err := v.run(ctx)
	if err == nil {
		err = rd.judgeAsMirror(report)
	}
	if err != nil {
		return nil, err
	}
	f := &fsck{s: rd, report: report}
	for _, r := range report.AllShards() {
		if err := errors.Join(f.shardFiles(r), rd.noteRevived(v.journal.State, r), ctx.Err()); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(f.blobs(ctx, v.blobs, len(options.Shards) == 0 && !options.SkipAttachments), f.snapshot(), f.strays()); err != nil {
		return nil, err
	}
	for _, r := range report.AllShards() {
		report.Status = report.Status.Worse(r.Status)
	}
	return report, nil
}

type fsck struct {
	s      *Reader
	report *verdict.Report
}

func (f *fsck) stray(name string) {
	const maxStrays = 100
	if len(f.report.Notes) < maxStrays {
		f.report.Notes = append(f.report.Notes, verdict.Finding{Code: "stray_file", File: name, Message: "dsm does not read this file"})
	}
}

func (f *fsck) shardFiles(r *verdict.Shard) error {
	l, err := f.s.Files.ListPacks(r.ID)
	if err != nil {
		return err
	}
	for _, name := range l.Strays() {
		f.stray(name)
	}
	for _, name := range l.Packs() {
		if r.Pruned {
			f.stray(name)
		}
	}
	cutting := slices.ContainsFunc(r.Cuts, func(cut verdict.Cut) bool { return cut.Pending })
	if r.Status != verdict.OK || cutting || r.Pruned {
		return nil // the packs come first
	}
	for _, p := range l.Closed {
		if err := f.s.Files.JudgeIndex(r, p); err != nil {
			return err
		}
	}
	ref, err := refs.Read(f.s.Files.FS, r.ID)
	if errors.Is(err, fault.ErrDamaged) {
		r.Fail(verdict.Tampered, verdict.Finding{Code: "ref_damaged", File: refs.Path(r.ID), Message: err.Error(), Hint: "remove it, then run: dsm reconcile"})
		return nil
	}
	if err == nil && ref.IsZero() && r.Total > 0 {
		r.Note(verdict.Finding{Code: "ref_torn", File: refs.Path(r.ID), Hint: "dsm reconcile",
			Message: "the ref is missing or torn; the next writer rebuilds it from the pin"})
	}
	return err
}

// blobs notes strays among the blobs and, if all is set, checks and notes those that were not read.
func (f *fsck) blobs(ctx context.Context, read map[objects.ID]error, all bool) error {
	unread := map[objects.ID]bool{}
	err := disk.Walk(f.s.Files.FS, chain.BlobsDir, func(name string, _ int64) error {
		id, isBlob := chain.BlobID(name)
		if !isBlob {
			f.stray(name)
			return nil
		}
		if _, seen := read[id]; seen || !all {
			return nil
		}
		switch _, err := f.s.CheckBlob(id); {
		case err == nil:
			unread[id] = true
		case errors.Is(err, fault.ErrDamaged):
			f.report.Fail(verdict.Tampered, verdict.Finding{Code: "blob_damaged", File: name, Message: err.Error(), Hint: fault.Hint(err)})
		case !errors.Is(err, fault.ErrNotFound):
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return f.s.noteUnattached(f.report, unread)
}

// snapshot fails one that writers would accept but that the journal does not give.
func (f *fsck) snapshot() error {
	stored, err := disk.ReadFile(f.s.Files.FS, chain.SnapshotFile, chain.MaxSettings)
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) {
		return nil
	}
	claimed := journal.ParseSnapshot(stored)
	if claimed == nil {
		return err
	}
	r, err := f.s.Replay(journal.NewState(), claimed.At.Size)
	if err != nil || r.At != claimed.At {
		return err
	}
	confirmed, err := r.Confirms(claimed)
	if err == nil && !confirmed && r.Err() == nil {
		f.report.Fail(verdict.Tampered, verdict.Finding{Code: "cache_forged", File: chain.SnapshotFile, Hint: "rebuild it with: dsm gc",
			Message: "the cache of the journal's state is not what the journal says"})
	}
	return err
}

func (f *fsck) strays() error {
	anchors, err := f.s.ListAnchors()
	if err != nil {
		return err
	}
	for _, name := range anchors.Strays {
		f.stray(name)
	}
	for _, dir := range []string{".", chain.PacksDir, chain.PinsDir, chain.RefsDir, disk.TempDir} {
		entries, err := disk.List(f.s.Files.FS, dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			switch name := entry.Name(); {
			case dir == disk.TempDir && disk.IsTempName(name):
				f.report.Notes = append(f.report.Notes, verdict.Finding{Code: "temporary_file", File: path.Join(dir, name),
					Message: "a write is under way, or was interrupted", Hint: "dsm gc"})
			case dir == disk.TempDir, dir == "." && !chain.OwnName(name),
				dir != "." && objects.CheckShardName(name) != nil, dir == chain.PacksDir && entry.Mode().IsRegular():
				f.stray(path.Join(dir, name))
			}
		}
	}
	return nil
}

// noteRevived adds to a verdict the erased bodies that its check could not see.
func (rd *Reader) noteRevived(state *journal.State, r *verdict.Shard) error {
	if state.Shard(r.ID).Pending.Type != "" { // which has its own note
		return nil
	}
	found, err := rd.FindRevived(state, r.ID)
	for _, name := range found.Files {
		r.Note(verdict.Finding{Code: "erasure_not_applied", File: name, Hint: chain.UnappliedErasureHint,
			Message: "this file holds bodies whose erasure is on record; no reader gives them out"})
	}
	if len(found.Uncut) > 0 {
		r.Note(verdict.Finding{Code: "erasure_not_applied", Hint: "dsm reconcile",
			Message: fmt.Sprintf("an older copy has brought back %d bodies that were erased and then cut, from %s@%d on", seqs.Count(found.Uncut), r.ID, found.Uncut[0].First)})
	}
	return err
}

// noteUnattached takes the blobs that no entry of a report's shards attaches.
func (rd *Reader) noteUnattached(report *verdict.Report, ids map[objects.ID]bool) error {
	const maxNotes = 100
	if rd.MirrorFS != nil || !report.OK() { // a mirror's come and go with its fetches
		return nil
	}
	owed, _ := view.OwedBlobs(rd.Files) // if that is damaged, they are unattached all the same
	if err := rd.Files.SpareQuarantined(ids); err != nil {
		return err
	}
	all := chain.SortedIDs(ids)
	for _, id := range all[:min(len(all), maxNotes)] {
		note := verdict.Finding{Code: "unattached_blob", File: objects.BlobPath(id), Message: "no entry attaches this blob", Hint: "dsm gc --drop-unattached"}
		if owed[id] {
			note.Message, note.Hint = "an erasure or a prune had to leave this blob, which no entry attaches", "dsm gc"
		}
		report.Notes = append(report.Notes, note)
	}
	return nil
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
func (rd *Reader) VerifyPacks(ctx context.Context, paths ...string) (reports []PackReport, err error) {
	identity, err := rd.Identity()
	if err != nil {
		return nil, err
	}
	all := len(paths) == 0
	if all {
		err := disk.Walk(rd.Files.FS, chain.PacksDir, func(name string, _ int64) error {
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
		report, err := rd.verifyPack(ctx, identity, name)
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
func (rd *Reader) openByPath(name string) (p *chain.PackFile, err error) {
	inside := filepath.ToSlash(name)
	if absolute, err := filepath.Abs(name); err == nil && strings.HasPrefix(absolute, rd.Dir()+string(filepath.Separator)) {
		inside = filepath.ToSlash(absolute[len(rd.Dir())+1:])
	}
	if stem, isIndex := strings.CutSuffix(inside, ".idx"); isIndex {
		inside = stem + ".pack"
	}
	shard := path.Base(path.Dir(inside))
	if objects.CheckShardName(shard) == nil && inside == chain.OpenPackPath(shard) {
		p, err = rd.Files.OpenOpenPack(shard)
	} else if closed, ok := chain.ParsePackName(shard, path.Base(inside)); ok && objects.CheckShardName(shard) == nil && inside == closed.Path() {
		p, err = rd.Files.OpenPackFile(inside, closed)
	}
	if p == nil && (err == nil || disk.Missing(err)) {
		return nil, fault.NotFound("%s is not a pack of this repository", name).WithHint("list the packs with: dsm verify-pack")
	}
	return p, err
}

func (rd *Reader) verifyPack(ctx context.Context, identity journal.Identity, name string) (PackReport, error) {
	p, err := rd.openByPath(name)
	if err != nil {
		return PackReport{}, err
	}
	defer p.Close()
	r, err := rd.QuickJournal()
	if err != nil {
		return PackReport{}, err
	}
	report := PackReport{File: p.Path, Shard: p.Shard, Bytes: p.Size()}
	if p.First != seqs.Unbounded {
		report.First = p.First
	}
	var claims []journal.Claim
	if r.Shard(p.Shard).Truncations > 0 { // a truncation stands in for a signature
		if r, err = rd.FullJournal(); err != nil {
			return report, err
		}
		for _, claim := range r.History(p.Shard).Claims {
			if claim.Vouches && claim.Size > report.First && claim.Size <= p.End && !p.IsOpen() {
				claims = append(claims, claim)
			}
		}
	}
	c, blocks, err := rd.Files.CheckPack(ctx, p, identity, report.First, claims)
	if report.Frames = blocks; err != nil {
		return report, err
	}
	if report.Entries = c.Next - report.First; c.Result.Status == verdict.OK && !p.IsOpen() {
		p.Bytes = p.Size()
		if err := rd.Files.JudgeIndex(c.Result, p.PackName); err != nil {
			return report, err
		}
	}
	report.Findings = c.Result.Findings
	return report, nil
}
