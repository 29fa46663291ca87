package fleet

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Monitor asks more of a verdict than integrity.
type Monitor struct {
	// MaxAge, unless it is zero, fails a trail whose newest entry is older at Now.
	MaxAge time.Duration
	Now    time.Time
	// FailOn are the codes of the notes that fail.
	FailOn []string
}

// noteCodes are those that a verdict on a repository, a tar file or a Daryl directory can note.
var noteCodes = []string{
	"ahead_of_pin", "anchor_damaged", "behind_copy", "checkpoint_superseded", "divergence_reported", "erasure_lost", "erasure_not_applied",
	"leftover_pack", "mirror_at_home", "not_timestamped", "not_witnessed", "origin_conflict", "partial_trail", "past_seal", "pending", "pin_count_low",
	"pruned", "pruned_part", "recovered", "revocation_unchecked", "seal_unreadable", "shadowed_file", "shared_folder", "torn_tail",
	"truncation_accepted", "unused_key", "unusual_version",
}

// Check refuses to watch for a note that a verdict under these options could never have.
func (m Monitor) Check(options verify.Options) error {
	for _, code := range m.FailOn {
		switch policy := options.Outside.Policy; {
		case !slices.Contains(noteCodes, code):
			return fault.Invalid("--fail-on: %.80q is not the code of a note of verify", code).
				WithHint("every finding fails already; the notes are: %s", strings.Join(noteCodes, ", "))
		case code == "not_witnessed" && (policy == nil || !policy.NeedsWitnesses()):
			return fault.Invalid("--fail-on %s needs a --policy with a quorum, to say whose word counts", code)
		case (code == "not_timestamped" || code == "revocation_unchecked") && options.Outside.Roots == nil:
			return fault.Invalid("--fail-on %s needs --roots, to say whose word counts", code)
		}
	}
	return nil
}

// Verifier reaches a verdict on one place.
type Verifier func(verify.Options) (*verdict.Report, error)

// Verify is the monitor's verdict on one place. The keys add to those of the options, and may well list other machines'.
func (m Monitor) Verify(verifier Verifier, options verify.Options, trusted Keys) (*verdict.Report, error) {
	given := options.Keys
	options.Keys = trusted.With(given).Publics()
	report, err := m.dated(verifier, options)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(m.FailOn, "unused_key") {
		report.Notes = slices.DeleteFunc(report.Notes, func(f verdict.Finding) bool {
			return f.Code == "unused_key" && !slices.ContainsFunc(given, func(key keys.Public) bool { return strings.Contains(f.Message, key.String()) })
		})
	}
	report.Machine = trusted.machine(report.Lineage)
	m.judgeAge(report, report.Last)
	m.failNotes(report)
	return report, nil
}

// clockSlack is how far a writer's clock may run ahead of the monitor's.
const clockSlack = 5 * time.Minute

// dated finds the newest entry in the pass that verifies it. What dsm writes by itself,
// such as a checkpoint, is no sign of life, and nor is an entry that is dated in the future.
func (m Monitor) dated(verifier Verifier, options verify.Options) (*verdict.Report, error) {
	var newest time.Time
	if latest := m.Now.Add(clockSlack); m.MaxAge > 0 {
		options.NeedsBody = func([]byte) bool { return false }
		options.Visit = func(r *objects.Record) error {
			if r.Time.After(newest) && !r.Time.After(latest) && !objects.Reserved(r.Shard) {
				newest = r.Time
			}
			return nil
		}
	}
	report, err := verifier(options)
	if err == nil && verify.Readable(report) {
		report.Last = newest.UTC()
	}
	return report, err
}

// judgeAge fails a sound trail whose newest entry, in any copy, is too old.
func (m Monitor) judgeAge(report *verdict.Report, newest time.Time) {
	if m.MaxAge == 0 || !verify.Readable(report) || m.Now.Sub(newest) <= m.MaxAge {
		return
	}
	f := verdict.Finding{Code: "stale", Hint: "on the machine that records it, run dsm doctor, and see that it still pushes",
		Message: "it has no entry that shows its age: all are pruned, or dated in the future"}
	if !newest.IsZero() {
		f.Message = fmt.Sprintf("the newest entry is from %s, and so older than %s", newest.Format(time.RFC3339), ageText(m.MaxAge))
	}
	report.Fail(verdict.Stale, f)
}

func ageText(age time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "min"}} {
		if age%unit.length == 0 {
			return fmt.Sprintf("%d%s", age/unit.length, unit.name)
		}
	}
	return age.String()
}

// failNotes makes findings of the notes that were asked for.
func (m Monitor) failNotes(report *verdict.Report) {
	move := func(notes []verdict.Finding, fail func(verdict.Status, verdict.Finding)) []verdict.Finding {
		return slices.DeleteFunc(notes, func(f verdict.Finding) bool {
			if !slices.Contains(m.FailOn, f.Code) {
				return false
			}
			fail(verdict.Flagged, f)
			return true
		})
	}
	report.Notes = move(report.Notes, report.Fail)
	for _, shard := range report.AllShards() {
		shard.Notes = move(shard.Notes, shard.Fail)
		report.Status = report.Status.Worse(shard.Status)
	}
}
