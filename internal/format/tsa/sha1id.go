package tsa

import (
	"bytes"
	"crypto"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"slices"

	"github.com/notaryproject/tspclient-go"
)

// RFC 5816 lets a token name its certificate by SHA-1, as openssl does by default.
// The library refuses those and hides its check of a signature, so this file makes
// the checks for them. SHA-1 only picks the certificate, and signs nothing.

const (
	oidContentType          = "1.2.840.113549.1.9.3"
	oidMessageDigest        = "1.2.840.113549.1.9.4"
	oidSigningCertificate   = "1.2.840.113549.1.9.16.2.12"
	oidSigningCertificateV2 = "1.2.840.113549.1.9.16.2.47"
	oidExtendedKeyUsage     = "2.5.29.37"
	oidRSAPSS               = "1.2.840.113549.1.1.10"
)

// attribute returns the value of a signed attribute of the token's one signer, or nil.
func attribute(token *tspclient.SignedToken, oid string) []byte {
	for _, a := range token.SignerInfos[0].SignedAttributes {
		if a.Type.String() == oid {
			return a.Values.Bytes
		}
	}
	return nil
}

func parses(der []byte, into any) bool {
	rest, err := asn1.Unmarshal(der, into)
	return err == nil && len(rest) == 0
}

func namedOnlyBySHA1(token *tspclient.SignedToken) bool {
	return len(token.SignerInfos) == 1 && attribute(token, oidSigningCertificateV2) == nil && attribute(token, oidSigningCertificate) != nil
}

// verifyNamedBySHA1 is [tspclient.SignedToken.Verify] for a token that is [namedOnlyBySHA1].
func verifyNamedBySHA1(token *tspclient.SignedToken, options x509.VerifyOptions) ([]*x509.Certificate, error) {
	signer, err := certificateBySHA1(token)
	if err != nil {
		return nil, err
	}
	if err := checkSignature(token, signer); err != nil {
		return nil, err
	}
	if !onlyForTimestamps(signer) {
		return nil, errors.New("the signing certificate must have timeStamping as its only extended key usage, marked critical")
	}
	options.KeyUsages, options.Intermediates = []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping}, poolOf(token.Certificates)
	chains, err := signer.Verify(options)
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}

// certificateBySHA1 returns the certificate that both the first ESSCertID and the signer's own identifier name.
func certificateBySHA1(token *tspclient.SignedToken) (*x509.Certificate, error) {
	var named struct{ IDs []struct{ Hash []byte } }
	if !parses(attribute(token, oidSigningCertificate), &named) || len(named.IDs) == 0 {
		return nil, errors.New("the signing certificate's attribute is malformed")
	}
	id := token.SignerInfos[0].SignerIdentifier
	for _, c := range token.Certificates {
		if sum := sha1.Sum(c.Raw); bytes.Equal(sum[:], named.IDs[0].Hash) && bytes.Equal(c.RawIssuer, id.Issuer.FullBytes) && c.SerialNumber.Cmp(id.SerialNumber) == 0 {
			return c, nil
		}
	}
	return nil, errors.New("the token does not hold the certificate that it names")
}

// checkSignature follows RFC 5652, section 5.6.
func checkSignature(token *tspclient.SignedToken, signer *x509.Certificate) error {
	type algorithms struct {
		hash            crypto.Hash
		rsa, pss, ecdsa x509.SignatureAlgorithm
	}
	info := token.SignerInfos[0]
	family, known := map[string]algorithms{
		"2.16.840.1.101.3.4.2.1": {crypto.SHA256, x509.SHA256WithRSA, x509.SHA256WithRSAPSS, x509.ECDSAWithSHA256},
		"2.16.840.1.101.3.4.2.2": {crypto.SHA384, x509.SHA384WithRSA, x509.SHA384WithRSAPSS, x509.ECDSAWithSHA384},
		"2.16.840.1.101.3.4.2.3": {crypto.SHA512, x509.SHA512WithRSA, x509.SHA512WithRSAPSS, x509.ECDSAWithSHA512},
	}[info.DigestAlgorithm.Algorithm.String()]
	if !known {
		return errors.New("the token is not signed with SHA-256, SHA-384 or SHA-512")
	}
	var contentType asn1.ObjectIdentifier
	var digest []byte
	content := family.hash.New()
	content.Write(token.Content)
	if !parses(attribute(token, oidContentType), &contentType) || !contentType.Equal(token.ContentType) ||
		!parses(attribute(token, oidMessageDigest), &digest) || !bytes.Equal(digest, content.Sum(nil)) {
		return errors.New("the signature is for other content")
	}
	algorithm := family.rsa
	if signer.PublicKeyAlgorithm == x509.ECDSA {
		algorithm = family.ecdsa
	} else if info.SignatureAlgorithm.Algorithm.String() == oidRSAPSS {
		algorithm = family.pss
	}
	signed, err := asn1.MarshalWithParams(info.SignedAttributes, "set")
	if err != nil {
		return err
	}
	return signer.CheckSignature(algorithm, signed, info.Signature)
}

// onlyForTimestamps follows RFC 3161, section 2.3.
func onlyForTimestamps(c *x509.Certificate) bool {
	for _, extension := range c.Extensions {
		if extension.Id.String() == oidExtendedKeyUsage {
			return extension.Critical && len(c.UnknownExtKeyUsage) == 0 && slices.Equal(c.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping})
		}
	}
	return false
}
