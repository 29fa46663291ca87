package seal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// Status is the outcome of checking a seal.
type Status string

// The statuses. Only Valid passes.
const (
	Valid     Status = "VALID"
	Diverged  Status = "DIVERGED"
	NotSealed Status = "NOT_SEALED"
	// Unchecked means that no entry of a pruned shard was at hand.
	Unchecked Status = "UNCHECKED"
)

// Result is the check of one shard's seal.
type Result struct {
	Shard  string `json:"shard_id"`
	Status Status `json:"status"`
	// Checked says what was at hand: "tombstone", "live data", and the path of
	// each archive. The tombstone alone shows only that the journal holds it.
	Checked []string `json:"checked"`
	// Missing lists the recorded archives that are not at their paths.
	Missing  []string          `json:"missing_archives"`
	Findings []verdict.Finding `json:"findings"`
	Trust    verdict.Trust     `json:"trust"`
	// Unchecked lists what the status does not cover.
	Unchecked []verdict.Subject `json:"unchecked"`
	Tombstone *Tombstone        `json:"tombstone,omitempty"`
}

// Verify recomputes the seals of the given shards, or of all sealed ones, from
// the live data and from each archive that is still where it was written. archives
// name those that have been moved: files, or directories that hold them.
func Verify(ctx context.Context, r *repo.Repo, options repo.VerifyOptions, archives ...string) ([]Result, error) {
	s := (*store.Store)(r)
	sealed, err := sealedWith(s, archives)
	if err != nil {
		return nil, err
	}
	names := options.Shards
	if len(names) == 0 {
		for _, l := range sealed {
			names = append(names, l.Shard)
		}
	}
	if len(names) == 0 {
		return nil, fault.NotFound("no shard is sealed, so there is no seal to verify").WithHint("seal one with: dsm seal --shard SHARD")
	}
	results := make([]Result, len(names))
	for i, name := range names {
		results[i] = Result{Shard: name, Status: NotSealed, Checked: []string{}, Missing: []string{}, Findings: []verdict.Finding{}, Unchecked: []verdict.Subject{}}
		if l, found := find(sealed, name); found {
			if err := results[i].check(ctx, s, l, options.Keys); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func (r *Result) check(ctx context.Context, s *store.Store, l archive.Lifecycle, trusted []keys.Public) error {
	r.Status, r.Tombstone, r.Checked = Valid, new(tombstoneOf(l)), []string{"tombstone"}
	// The seal is one of the journal's claims, so this recomputes its root.
	report, err := s.Reader().Fsck(ctx, verify.Options{Shards: []string{l.Shard}, Keys: trusted})
	if err != nil {
		return err
	}
	if r.Trust = report.Trust; slices.Contains(report.Unchecked, verdict.Signer) {
		r.Unchecked = append(r.Unchecked, verdict.Signer)
	}
	r.take(report, "")
	if live := report.Shards[0]; !live.Pruned && live.PrunedRest == 0 {
		if r.Checked = append(r.Checked, "live data"); live.Total != l.Size || live.Tip != l.Tip && !live.Tip.IsZero() {
			r.fail(verdict.Finding{Code: "seal_mismatch", Message: fmt.Sprintf(
				"the shard was truncated or altered: %d entries were sealed, ending with %s, and it holds %d", l.Size, l.Tip, live.Total)})
		}
	}
	for _, path := range l.Archives {
		if !atHand(path) {
			r.Missing = append(r.Missing, path)
			continue
		}
		switch err := r.checkArchive(ctx, l, path); {
		case errors.Is(err, fault.ErrDamaged), errors.Is(err, fault.ErrUnsupported):
			r.fail(verdict.Finding{Code: "archive_damaged", File: path, Message: err.Error()})
		case err != nil:
			return err
		}
		r.Checked = append(r.Checked, path)
	}
	if r.Status == Valid && len(r.Checked) == 1 {
		r.Status, r.Findings = Unchecked, append(r.Findings, verdict.Finding{Code: "nothing_to_verify",
			Message: "the shard was pruned and no archive of it was found, so none of its entries was checked",
			Hint:    "name the archive with: dsm seal-verify --archive PATH"})
	}
	return nil
}

func (r *Result) checkArchive(ctx context.Context, l archive.Lifecycle, path string) error {
	a, err := archive.Open(path)
	if err != nil {
		return err
	}
	defer disk.Close(a)
	report, err := a.Verify(ctx, verify.Options{})
	if err != nil {
		return err
	}
	if r.take(report, path); !report.OK() {
		return nil
	}
	if err := a.MustBeOf(l.Tombstone); err != nil {
		return err
	}
	held, err := a.Store.Files().CountBodies(ctx, l.Shard, l.Erased)
	if held > 0 {
		r.fail(verdict.Finding{Code: "erasure_not_applied", File: path, Message: fmt.Sprintf("the archive still holds %d of the erased bodies", held),
			Hint: fmt.Sprintf("in the home, run: dsm erase %s@%d --archive %s --reason TEXT", l.Shard, l.Erased[0].First, text.Shell(path))})
	}
	return err
}

func (r *Result) take(report *verdict.Report, archivePath string) {
	for _, f := range report.AllFindings() {
		if archivePath != "" {
			f.File, f.Line, f.Hint = archivePath, 0, "dsm verify "+text.Shell(archivePath)
		}
		r.fail(f)
	}
}

func (r *Result) fail(f verdict.Finding) { r.Status, r.Findings = Diverged, append(r.Findings, f) }

// VerifyArchive checks an archive, with no repository. With no trusted key, the
// signer is taken from the archive.
func VerifyArchive(ctx context.Context, path string, trusted ...keys.Public) (*verdict.Report, error) {
	return archive.VerifyFile(ctx, path, verify.Options{Keys: trusted})
}
