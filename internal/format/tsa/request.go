package tsa

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"time"

	"github.com/notaryproject/tspclient-go"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// Request gets a timestamp of data from the authority at an address, and checks
// it in full. The authority sees only a SHA-256.
func Request(ctx context.Context, address string, data []byte, roots *x509.CertPool, timeout time.Duration) (*Token, error) {
	request, err := tspclient.NewRequest(tspclient.RequestOptions{Content: data, HashAlgorithm: crypto.SHA256})
	if err != nil {
		return nil, err
	}
	query, err := request.MarshalBinary()
	if err != nil {
		return nil, err
	}
	answer, err := endpoint.Post(ctx, address, tspclient.MediaTypeTimestampQuery, query, timeout)
	if err != nil {
		return nil, err
	}
	if answer.Status != http.StatusOK {
		return nil, answer.Unexpected()
	}
	var response tspclient.Response
	if response.UnmarshalBinary(answer.Body) != nil {
		return nil, errors.New("the server's answer is not an RFC 3161 reply")
	}
	if err := response.Status.Err(); err != nil {
		return nil, fault.Refused("the authority refused the request: %w", err)
	}
	token, err := Open(answer.Body, data)
	if err != nil {
		return nil, err
	}
	if info := token.info; !info.MessageImprint.Equal(request.MessageImprint) || info.Nonce == nil || info.Nonce.Cmp(request.Nonce) != 0 {
		return nil, fault.Refused("the reply is not a timestamp of this request: its imprint or nonce differs")
	}
	return token, token.ChainsTo(roots)
}

// ParseRoots reads certificates in PEM form, or else in DER.
func ParseRoots(file []byte) (*x509.CertPool, error) {
	var der []byte
	for block, rest := pem.Decode(file); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			der = append(der, block.Bytes...)
		}
	}
	if der == nil {
		der = file
	}
	certificates, err := x509.ParseCertificates(der)
	if err != nil || len(certificates) == 0 {
		return nil, fault.Invalid("not X.509 certificates in PEM or DER form")
	}
	return poolOf(certificates), nil
}
