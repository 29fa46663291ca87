package tsa

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"testing"
)

func TestACertificateMustBeForTimestampsAlone(t *testing.T) {
	for name, change := range map[string]func(*x509.Certificate){
		"":             func(*x509.Certificate) {},
		"not critical": func(c *x509.Certificate) { c.Extensions[0].Critical = false },
		"another use":  func(c *x509.Certificate) { c.ExtKeyUsage = append(c.ExtKeyUsage, x509.ExtKeyUsageServerAuth) },
		"unknown use":  func(c *x509.Certificate) { c.UnknownExtKeyUsage = []asn1.ObjectIdentifier{{1, 2, 3}} },
		"no use":       func(c *x509.Certificate) { c.Extensions, c.ExtKeyUsage = nil, nil },
	} {
		c := &x509.Certificate{
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping},
			Extensions:  []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 37}, Critical: true}},
		}
		if change(c); onlyForTimestamps(c) != (name == "") {
			t.Errorf("%q is misjudged", name)
		}
	}
}
