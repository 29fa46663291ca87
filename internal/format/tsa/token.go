// Package tsa gets and checks RFC 3161 timestamps. It does not check whether a
// certificate has been revoked.
package tsa

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"time"

	"github.com/notaryproject/tspclient-go"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// Token is an authority's word that some bytes existed at a time.
type Token struct {
	// Reply is the TimeStampResp in DER, which `openssl ts -verify` reads.
	Reply []byte
	Time  time.Time
	// Authority is the name in the signing certificate. It is the token's own
	// claim until [Token.ChainsTo] has passed.
	Authority string

	signed *tspclient.SignedToken
	info   *tspclient.TSTInfo
}

// Open checks all that needs no root: the status, the imprint of data, the
// signature, and that its certificate was valid then and is for timestamps alone.
func Open(reply, data []byte) (*Token, error) {
	t := &Token{Reply: reply}
	if err := t.open(data); err != nil {
		return nil, fault.Damaged("the timestamp is not valid: %w", err)
	}
	return t, nil
}

func (t *Token) open(data []byte) (err error) {
	var response tspclient.Response
	if err := response.UnmarshalBinary(t.Reply); err != nil {
		return err
	}
	if t.signed, err = response.SignedToken(); err != nil {
		return err
	}
	info, err := t.signed.Info()
	if err != nil {
		return err
	}
	if _, err := info.Validate(data); err != nil {
		return err
	}
	t.info, t.Time = info, info.GenTime.UTC()
	chain, err := t.verify(poolOf(t.signed.Certificates))
	if err == nil {
		t.Authority = nameOf(chain[0].Subject)
	}
	return err
}

// SameSigner reports whether two tokens carry the same certificates and name the same authority.
func (t *Token) SameSigner(other *Token) bool {
	return t.Authority == other.Authority && slices.EqualFunc(t.signed.Certificates, other.signed.Certificates, (*x509.Certificate).Equal)
}

// nameOf returns such as "Example TSA 2026, Example Inc.", for a person to read.
func nameOf(subject pkix.Name) string {
	names := slices.DeleteFunc(append([]string{subject.CommonName}, subject.Organization...), func(name string) bool { return name == "" })
	return cmp.Or(strings.Join(slices.Compact(names), ", "), subject.String())
}

// verify judges certificates at the token's time, or it would die with them.
func (t *Token) verify(roots *x509.CertPool) ([]*x509.Certificate, error) {
	options := x509.VerifyOptions{Roots: roots, CurrentTime: t.Time}
	if roots != nil && namedOnlyBySHA1(t.signed) { // with no roots, x509 would take the system's
		return verifyNamedBySHA1(t.signed, options)
	}
	return t.signed.Verify(context.Background(), options)
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

// ChainsTo checks that the token's signer descends from one of the roots.
func (t *Token) ChainsTo(roots *x509.CertPool) error {
	if _, err := t.verify(roots); err != nil {
		return fault.Refused("the timestamp of %s does not chain to the given roots: %w", t.Authority, err)
	}
	return nil
}
