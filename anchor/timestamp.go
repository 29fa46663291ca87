package anchor

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/repo"
)

// TimestampOptions names an RFC 3161 authority.
type TimestampOptions struct {
	URL string
	// Roots are the certificates to which its tokens must chain.
	Roots *x509.CertPool
	// Timeout bounds each of three attempts. The default is 10 seconds.
	Timeout time.Duration
}

// Stamp is an authority's word that a checkpoint existed at a time.
type Stamp struct {
	Checkpoint *Checkpoint `json:"checkpoint"`
	Time       time.Time   `json:"timestamp"`
	Authority  string      `json:"authority"`
	// New is false if the checkpoint had a token under these roots already.
	New bool `json:"new"`
}

// Timestamp makes a checkpoint, gets a token over its text, checks the token and
// stores it. The last cosigned checkpoint gets one too, so that a receipt can carry
// both kinds of evidence. Whether the authority's certificate was revoked is not checked.
func Timestamp(ctx context.Context, r *repo.Repo, options TimestampOptions) (*Stamp, error) {
	if err := endpoint.CheckURL(options.URL); err != nil {
		return nil, err
	}
	if options.Roots == nil {
		return nil, fault.Invalid("a timestamp needs the roots to check it against")
	}
	a, err := sign(ctx, (*store.Store)(r))
	if err != nil {
		return nil, err
	}
	cosigned, err := a.LastCosigned()
	if err == nil && cosigned != nil && cosigned != a {
		_, err = options.stamp(ctx, cosigned)
	}
	if err != nil {
		return nil, err
	}
	return options.stamp(ctx, a)
}

func (o TimestampOptions) stamp(ctx context.Context, a *verify.Anchor) (*Stamp, error) {
	c, err := wrap(a.Keep())
	if err != nil {
		return nil, err
	}
	if earlier := (verify.Believed{Roots: o.Roots}).Timestamped(a.Checkpoint, a.Tokens); earlier != nil {
		return &Stamp{c, earlier.Time, earlier.By[0], false}, nil
	}
	token, err := tsa.Request(ctx, o.URL, []byte(a.Checkpoint.Text), o.Roots, o.Timeout)
	if err != nil {
		return nil, fmt.Errorf("asking for a timestamp: %w", err)
	}
	if err := a.AddToken(token); err != nil {
		return nil, err
	}
	return &Stamp{c, token.Time, token.Authority, true}, nil
}
