package verify

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// The kinds of [Conflict].
const (
	KindRollback = "rollback"
	KindFork     = "fork"
)

// Conflict is the proof that a source contradicted its copy.
type Conflict struct {
	Schema   string     `json:"schema_version"`
	Kind     string     `json:"kind"`
	Shard    string     `json:"shard_id"`
	Identity objects.ID `json:"identity"`
	Source   string     `json:"source"`
	Seen     time.Time  `json:"seen"`
	// OfOrigin says whether the mirror's own origin has gone back on what it gave.
	OfOrigin *bool `json:"of_origin,omitempty"`
	// Offered is the source's pin.
	Offered journal.Mark `json:"offered"`
	// Ours and Theirs start at one seq, unless the source has pruned the shard:
	// Theirs then starts at the journal record that names Offered. A rollback has no Theirs.
	Ours   *chain.SignedRun `json:"ours"`
	Theirs *chain.SignedRun `json:"theirs,omitempty"`
	// Record is the body of that journal record.
	Record string `json:"record,omitempty"`
}

// CodeConflict is the code of the finding on a mirror's proof.
const CodeConflict = "origin_conflict"

// EachProof visits the mirror's proofs, with nil for one that cannot be read as such.
func (rd *Reader) EachProof(visit func(name string, c *Conflict) error) error {
	return disk.Walk(rd.Files.FS, chain.ConflictsDir, func(name string, _ int64) error {
		if path.Ext(name) != ".json" {
			return nil
		}
		text, err := disk.ReadFile(rd.Files.FS, name, chain.MaxSettings)
		if disk.Missing(err) { // a fetch has just cleared it
			return nil
		} else if err != nil && !errors.Is(err, fault.ErrDamaged) {
			return err
		}
		c := new(Conflict)
		if json.Unmarshal(text, c) != nil || c.Ours == nil {
			c = nil
		}
		return visit(name, c)
	})
}

// judgeConflicts fails a mirror's verdict on a fork, and on a rollback of its origin.
func (rd *Reader) judgeConflicts(report *verdict.Report) error {
	return rd.EachProof(func(name string, c *Conflict) error {
		finding := verdict.Finding{Code: CodeConflict, File: name, Message: "a transfer was refused, and its proof cannot be read",
			Hint: "keep this mirror as evidence; to accept the loss, move the file away"}
		fails, err := true, error(nil)
		switch {
		case c == nil:
		case c.Kind == KindRollback:
			finding.Message = fmt.Sprintf("%s was behind this mirror: the size of shard %q was %d there, and %d here", c.Source, c.Shard, c.Offered.Size, c.Ours.Seq+1)
			finding.Hint = "restore the origin from this mirror; the next fetch or push from it clears this"
			fails, err = rd.originIsBehind(c)
		default:
			finding.Message = fmt.Sprintf("%s had forked from this mirror: the repository's keys signed two histories of shard %q, which differ at entry %d", c.Source, c.Shard, c.Ours.Seq)
			fails, err = rd.forkStands(c)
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
func (rd *Reader) Conflicts() ([]verdict.Finding, error) {
	if rd.MirrorFS == nil {
		return nil, nil
	}
	report := verdict.New(verdict.TrustRepository, "")
	err := rd.judgeConflicts(report)
	return report.Findings, err
}

func (rd *Reader) originIsBehind(c *Conflict) (bool, error) {
	if c.OfOrigin != nil {
		return *c.OfOrigin, nil
	}
	// The first release named only the source, and cleared no proof.
	settings, err := view.ReadMirror(rd.Files.FS)
	if err != nil || settings.Origin != "" && settings.Origin != c.Source {
		return false, err
	}
	names, err := rd.Files.NamesOnDisk()
	return !slices.ContainsFunc(append(names, journal.Shard), func(shard string) bool {
		last, err := pin.Last(rd.Files.FS, shard)
		return err == nil && last.Time.After(c.Seen)
	}), err
}

// forkStands is false once the mirror has given up its side of a fork, by following
// a truncation. The loss is then on the record, and in every verdict.
func (rd *Reader) forkStands(c *Conflict) (bool, error) {
	known, err := rd.FullJournal()
	if err != nil {
		return true, err
	}
	cut := func(cut journal.Cut) bool { return cut.NewSize <= c.Ours.Seq }
	if gone, err := rd.PrunedAway(known.Shard(c.Shard)); err != nil || gone || !slices.ContainsFunc(known.History(c.Shard).Cuts, cut) {
		return true, err
	}
	id, err := rd.Files.IDAt(c.Shard, c.Ours.Seq)
	if errors.Is(err, fault.ErrDamaged) { // the shard now ends before it
		return false, nil
	}
	return id == c.Ours.ID, err
}

// adviseCopy replaces the hints that only a home can follow.
func adviseCopy(report *verdict.Report) {
	for _, r := range report.AllShards() {
		for i := range r.Findings {
			switch f := &r.Findings[i]; {
			case f.Code == "blob_missing" || f.Code == "blob_damaged":
				f.Hint = view.RetakeHint(f.File, f.Code == "blob_damaged")
			case strings.Contains(f.Hint, chain.TruncationCommand(r.ID)):
				f.Hint = "restore the shard's files from another copy, or clone again into another directory"
			}
		}
	}
}

// judgeAsMirror adds to a verdict what holds only of a mirror.
func (rd *Reader) judgeAsMirror(report *verdict.Report) error {
	if rd.MirrorFS == nil {
		return nil
	}
	if way := rd.WayHome(); way == "" {
		adviseCopy(report)
	} else {
		for _, r := range report.AllShards() {
			for i := range r.Findings {
				r.Findings[i].Hint = way
			}
		}
		report.Notes = append(report.Notes, verdict.Finding{Code: "mirror_at_home", File: chain.MirrorFile, Message: "this mirror stands where its home did, so nothing can be recorded here", Hint: way})
	}
	return rd.judgeConflicts(report)
}
