package remote

import (
	"context"
	"errors"
	"slices"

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
func Verify(ctx context.Context, url string, how verify.Options, options Options) (*verdict.Report, *Fleet, error) {
	reader := NewReader(ctx, options)
	found, err := reader.Repositories(url)
	if err != nil {
		return nil, nil, err
	}
	if how.Outside.Policy != nil {
		how.Outside.Silence = new(witness.Silence)
	}
	if a, _ := parseAddress(url); slices.ContainsFunc(found, func(at string) bool { return at != a.text }) {
		return nil, reader.verifyFleet(found, how), ctx.Err()
	}
	report, err := reader.Verify(url, how)
	return report, nil, err
}

func (s *Reader) verifyFleet(found []string, how verify.Options) *Fleet {
	fleet := &Fleet{Schema: "dsm.fleet.v1", Status: verdict.OK, UnusedKeys: append([]keys.Public{}, how.Keys...)}
	for _, url := range found {
		m := Member{URL: url}
		err := s.Read(url, func(r *store.Store) (err error) {
			if m.Report, err = r.Verify(s.ctx, how); err != nil {
				return err
			}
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
