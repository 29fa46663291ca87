package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

const (
	conflictCode = "origin_conflict"
)

// keepProof saves a conflict and returns it as the error of the fetch. Its name
// comes from the copy's own entry, so an origin cannot fill the disk with proofs.
func (s *Store) keepProof(c *conflict) error {
	name := path.Join(conflictsDir, fmt.Sprintf("%s-%s-%d.json", c.Shard, c.Kind, c.held))
	text, err := json.MarshalIndent(c, "", "  ")
	stamp, stampErr := disk.StampOf(s.mirror, name)
	// What the origin says is worth more than what a stale copy said before it.
	if err = errors.Join(err, stampErr, disk.MakeDir(s.mirror, conflictsDir)); err == nil && (!stamp.Exists() || c.Kind == kindRollback && *c.OfOrigin) {
		err = disk.WriteFile(s.mirror, name, append(text, '\n'))
	}
	if err != nil {
		return fault.Damaged("%w; the proof could not be saved: %w", c, err)
	}
	return fault.Damaged("%w", c).WithHint("the copy is unchanged, and the proof is in %s", filepath.Join(s.Dir(), name))
}

// eachProof visits the mirror's proofs, with nil for one that cannot be read as such.
func (s *Verifier) eachProof(visit func(name string, c *conflictProof) error) error {
	return disk.Walk(s.FS, conflictsDir, func(name string, _ int64) error {
		if path.Ext(name) != ".json" {
			return nil
		}
		text, err := disk.ReadFile(s.FS, name, maxSettings)
		if disk.Missing(err) { // a fetch has just cleared it
			return nil
		} else if err != nil && !errors.Is(err, fault.ErrDamaged) {
			return err
		}
		c := new(conflictProof)
		if json.Unmarshal(text, c) != nil || c.Ours == nil {
			c = nil
		}
		return visit(name, c)
	})
}

// clearRollbacks stages the removal of the proofs that a source was only behind.
func (r *receiver) clearRollbacks() error {
	if !r.local || r.Elsewhere && len(r.result.Shards) == 0 {
		return nil
	}
	return r.staged.eachProof(func(name string, c *conflictProof) error {
		if c == nil || c.Kind != kindRollback {
			return nil
		}
		return r.stage.Remove(name)
	})
}

// judgeConflicts fails a mirror's verdict on a fork, and on a rollback of its origin.
func (s *Verifier) judgeConflicts(report *verdict.Report) error {
	return s.eachProof(func(name string, c *conflictProof) error {
		finding := verdict.Finding{Code: conflictCode, File: name, Message: "a transfer was refused, and its proof cannot be read",
			Hint: "keep this mirror as evidence; to accept the loss, move the file away"}
		fails, err := true, error(nil)
		switch {
		case c == nil:
		case c.Kind == kindRollback:
			finding.Message = fmt.Sprintf("%s was behind this mirror: the size of shard %q was %d there, and %d here", c.Source, c.Shard, c.Offered.Size, c.Ours.Seq+1)
			finding.Hint = "restore the origin from this mirror; the next fetch or push from it clears this"
			fails, err = s.originIsBehind(c)
		default:
			finding.Message = fmt.Sprintf("%s had forked from this mirror: the repository's keys signed two histories of shard %q, which differ at entry %d", c.Source, c.Shard, c.Ours.Seq)
			fails, err = s.forkStands(c)
		}
		if fails {
			report.Fail(verdict.Tampered, finding)
		} else {
			finding.Hint = ""
			report.Notes = append(report.Notes, finding)
		}
		return err
	})
}

// Conflicts returns the findings that a verdict would have about a mirror's proofs.
func (s *Verifier) Conflicts() ([]verdict.Finding, error) {
	if s.mirror == nil {
		return nil, nil
	}
	report := verdict.New(verdict.TrustRepository, "")
	err := s.judgeConflicts(report)
	return report.Findings, err
}

func (s *Verifier) originIsBehind(c *conflictProof) (bool, error) {
	if c.OfOrigin != nil {
		return *c.OfOrigin, nil
	}
	// The first release named only the source, and cleared no proof.
	settings, err := readMirror(s.FS)
	if err != nil || settings.Origin != "" && settings.Origin != c.Source {
		return false, err
	}
	names, err := s.namesOnDisk()
	return !slices.ContainsFunc(append(names, journal.Shard), func(shard string) bool {
		last, err := pin.Last(s.FS, shard)
		return err == nil && last.Time.After(c.Seen)
	}), err
}

// forkStands is false once the mirror has given up its side of a fork, by following
// a truncation. The loss is then on the record, and in every verdict.
func (s *Verifier) forkStands(c *conflictProof) (bool, error) {
	known, err := s.fullJournal()
	if err != nil {
		return true, err
	}
	cut := func(cut journal.Cut) bool { return cut.NewSize <= c.Ours.Seq }
	if gone, err := s.prunedAway(known.Shard(c.Shard)); err != nil || gone || !slices.ContainsFunc(known.History(c.Shard).Cuts, cut) {
		return true, err
	}
	id, err := s.idAt(c.Shard, c.Ours.Seq)
	if errors.Is(err, fault.ErrDamaged) { // the shard now ends before it
		return false, nil
	}
	return id == c.Ours.ID, err
}
