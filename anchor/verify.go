package anchor

import (
	"context"
	"crypto/x509"
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// Policy says which witnesses to believe, where they are, and how many must agree.
type Policy checkpoint.Policy

// ParsePolicy reads a C2SP tlog-policy file.
func ParsePolicy(text []byte) (*Policy, error) {
	p, err := checkpoint.ParsePolicy(text)
	return (*Policy)(p), err
}

// VerifyOptions is what the verifier brings from outside the repository.
type VerifyOptions struct {
	// Shards and Keys are as in [repo.VerifyOptions].
	Shards []string
	Keys   []keys.Public
	// Against is a kept checkpoint that the repository must extend.
	Against *Checkpoint
	// Policy must be met by Against if that is set, or else by a stored checkpoint. Its
	// witnesses that have a URL are asked, and a fork or rollback that one has seen fails.
	Policy *Policy
	// Roots must lead to the timestamp of a stored checkpoint.
	Roots *x509.CertPool
}

// Verify is [repo.Repo.Verify] that also checks every stored checkpoint,
// cosignature and timestamp. Without Against it fails if none is stored.
func Verify(ctx context.Context, r *repo.Repo, options VerifyOptions) (*verdict.Report, error) {
	engine := verify.Options{
		Shards: options.Shards, Keys: options.Keys, EveryAnchor: true,
		Outside: verify.Believed{Policy: (*checkpoint.Policy)(options.Policy), Roots: options.Roots},
	}
	if options.Against != nil {
		engine.Against = options.Against.kept
	}
	s := (*store.Store)(r)
	report, err := s.Verify(ctx, engine)
	if err != nil || !report.OK() || options.Against != nil {
		return report, err
	}
	if _, err = latest(s); errors.Is(err, fault.ErrNotFound) {
		report.Fail(verdict.Unpinned, verdict.Finding{Code: "no_checkpoint", Message: err.Error(), Hint: "dsm checkpoint"})
		return report, nil
	}
	return report, err
}

// latest returns the largest stored checkpoint that the journal extends.
func latest(s *store.Store) (*verify.Anchor, error) {
	for a, err := range s.Reader().Anchors() {
		if err != nil || a.Holds {
			return a, err
		}
	}
	return nil, fault.NotFound("the repository holds no checkpoint").WithHint("make one with: dsm checkpoint")
}
