package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// blobID returns the ID that a file's name promises, if it is a blob's.
func blobID(name string) (objects.ID, bool) {
	id, err := objects.ParseID(strings.ReplaceAll(strings.TrimPrefix(name, blobsDir), "/", ""))
	return id, err == nil && objects.BlobPath(id) == name
}

// DropUnattached removes the blobs that no entry attaches, not even one in
// quarantine, and returns how many. It waits for the appends that are under way.
func (s *Store) DropUnattached(ctx context.Context) (int, error) {
	if err := cmp.Or(s.refuseMirror(), s.refuseSwapped()); err != nil {
		return 0, err
	}
	stored := map[objects.ID]bool{}
	err := disk.Walk(s.fs, blobsDir, func(name string, _ int64) error {
		if id, ok := blobID(name); ok {
			stored[id] = true
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return s.removeUnattached(ctx, stored, s.patience())
}

// removeUnattached goes by a verification and asks no index: entries that are lost
// or damaged may come back from a backup, and need their blobs then.
func (s *Store) removeUnattached(ctx context.Context, ids map[objects.ID]bool, wait time.Duration) (removed int, err error) {
	lock := disk.NewLock(s.fs, attachingLock)
	defer lock.Close()
	if err := lock.Acquire(true, wait); err != nil {
		return 0, err
	}
	err = s.holdingBlobs(exclusive, func() error {
		report, err := s.Judge(ctx, VerifyOptions{SkipAttachments: true, Visit: func(r *objects.Record) error {
			for _, blob := range r.Blobs {
				delete(ids, blob.ID)
			}
			return nil
		}})
		if err != nil {
			return err
		}
		if !report.OK() {
			return fault.Damaged("no attachment was removed, since damage may hide who uses it: %s", report.AllFindings()[0].Message).
				WithHint("see what to mend with: dsm verify")
		}
		if err := s.spareQuarantined(ids); err != nil {
			return err
		}
		for _, id := range sortedIDs(ids) {
			if err := disk.Remove(s.fs, objects.BlobPath(id)); err != nil {
				return err
			}
			removed++
		}
		return nil
	})
	return removed, err
}

// spareQuarantined takes out of ids what the cut and torn entries attach.
func (s *Files) spareQuarantined(ids map[objects.ID]bool) error {
	if len(ids) == 0 {
		return nil
	}
	c := newCopies(new(Query), map[objects.ID]bool{})
	err := disk.Walk(s.FS, quarantineDir, func(name string, _ int64) error {
		if _, _, err := s.scrubFile(name, c, io.Discard); !errors.Is(err, fault.ErrDamaged) && !disk.Missing(err) {
			return err
		}
		return nil
	})
	for id := range c.blobs {
		delete(ids, id)
	}
	return err
}

// noteUnattached takes the blobs that no entry of a report's shards attaches.
func (s *Verifier) noteUnattached(report *verdict.Report, ids map[objects.ID]bool) error {
	const maxNotes = 100
	if s.mirror != nil || !report.OK() { // a mirror's come and go with its fetches
		return nil
	}
	owed, _ := s.owedBlobs() // if that is damaged, they are unattached all the same
	if err := s.spareQuarantined(ids); err != nil {
		return err
	}
	all := sortedIDs(ids)
	for _, id := range all[:min(len(all), maxNotes)] {
		note := verdict.Finding{Code: "unattached_blob", File: objects.BlobPath(id), Message: "no entry attaches this blob", Hint: "dsm gc --drop-unattached"}
		if owed[id] {
			note.Message, note.Hint = "an erasure or a prune had to leave this blob, which no entry attaches", "dsm gc"
		}
		report.Notes = append(report.Notes, note)
	}
	return nil
}
