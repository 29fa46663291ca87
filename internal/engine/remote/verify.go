package remote

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// Unreached is the status of a repository on which no verdict was reached.
const Unreached verdict.Status = "ERROR"

// Fleet is the verdicts on the repositories under an S3 prefix.
type Fleet struct {
	Schema string `json:"schema_version"`
	// Status is the gravest verdict that fails, or else Unreached, or else Unpinned
	// if there are UnusedKeys, or else OK.
	Status       verdict.Status `json:"status"`
	Failed       int            `json:"failed"`
	Unreached    int            `json:"unreached"`
	Repositories []Member       `json:"repositories"`
	// UnusedKeys were given, and no repository rests on them: a machine's is missing.
	UnusedKeys []keys.Public `json:"unused_keys"`
}

// Member is one repository of a [Fleet]. It has a Report or an Error.
type Member struct {
	URL    string          `json:"url"`
	Status verdict.Status  `json:"status"`
	Report *verdict.Report `json:"report,omitempty"`
	Error  string          `json:"error,omitempty"`
}

// Verify checks the repository at url where it is. If url is an S3 prefix with
// repositories under it, it checks each and returns a fleet instead.
func Verify(ctx context.Context, url string, how verify.Options, options Options) (report *verdict.Report, _ *Fleet, err error) {
	a, err := parseAddress(url)
	if err != nil {
		return nil, nil, err
	}
	s := newSession(ctx, options)
	if how.Outside.Policy != nil {
		how.Outside.Silence = new(witness.Silence)
	}
	if a.scheme == inS3 {
		root, err := s.openBucket(a)
		if err != nil {
			return nil, nil, err
		}
		found, err := root.repositories()
		if err != nil {
			return nil, nil, err
		} else if slices.ContainsFunc(found, func(b *bucket) bool { return b != root }) {
			return nil, s.verifyFleet(found, how), ctx.Err()
		}
	}
	s.marked = true
	err = s.read(a, func(r *store.Store) (err error) {
		how.Outside.AtHome = how.Outside.Policy != nil && s.atHome != nil && s.atHome()
		if report, err = r.Verify(ctx, how); err == nil && !report.OK() {
			if a.scheme == inS3 { // which is never a home
				verify.AdviseCopy(report)
			}
			return errSuspect
		}
		return err
	})
	if err != nil && !errors.Is(err, errSuspect) {
		return nil, nil, err
	}
	return report, nil, nil
}

func (s *session) verifyFleet(found []*bucket, how verify.Options) *Fleet {
	fleet := &Fleet{Schema: "dsm.fleet.v1", Status: verdict.OK, UnusedKeys: append([]keys.Public{}, how.Keys...)}
	for _, b := range found {
		m := Member{URL: b.text}
		err := s.readS3(b, func(r *store.Store) (err error) {
			if m.Report, err = r.Verify(s.ctx, how); err != nil {
				return err
			}
			verify.AdviseCopy(m.Report)
			lineage, err := r.Reader().Lineage()
			fleet.UnusedKeys = slices.DeleteFunc(fleet.UnusedKeys, func(key keys.Public) bool { return slices.Contains(lineage, key) })
			return err
		})
		if m.Status = statusOf(err); err != nil {
			m.Report, m.Error = nil, err.Error()
		} else { // the other machines' keys are no news
			m.Status, m.Report.Notes = m.Report.Status, slices.DeleteFunc(m.Report.Notes, func(f verdict.Finding) bool { return f.Code == "unused_key" })
		}
		if fleet.Repositories = append(fleet.Repositories, m); m.Status == Unreached {
			fleet.Unreached++
		} else if m.Status != verdict.OK {
			fleet.Failed, fleet.Status = fleet.Failed+1, fleet.Status.Worse(m.Status)
		}
	}
	if fleet.Failed == 0 && fleet.Unreached > 0 {
		fleet.Status = Unreached
	} else if fleet.Failed == 0 && len(fleet.UnusedKeys) > 0 {
		fleet.Status = verdict.Unpinned
	}
	return fleet
}

func statusOf(err error) verdict.Status {
	switch {
	case errors.Is(err, fault.ErrUnsupported):
		return verdict.Unsupported
	case errors.Is(err, fault.ErrDamaged):
		return verdict.Tampered
	case errors.Is(err, fault.ErrNotFound):
		return verdict.Unpinned
	}
	return Unreached
}

// repositories returns the prefixes, this one and those under it, that have been
// pushed to. One whose manifest is gone still counts, so that it does not drop out of an audit.
func (b *bucket) repositories() (found []*bucket, err error) {
	const maxKeyLength = 1024
	entries, err := b.list("", false)
	if err != nil || len(b.path) > maxKeyLength {
		return nil, err
	}
	_, hasManifest := entries[manifestKey]
	if _, hasData := entries[dataFolder]; hasManifest || hasData {
		found = append(found, b)
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if strings.HasSuffix(name, "/") && name != dataFolder {
			deeper, err := b.under(name).repositories()
			if err != nil {
				return nil, err
			}
			found = append(found, deeper...)
		}
	}
	return found, nil
}
