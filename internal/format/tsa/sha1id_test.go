package tsa_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// sha1Authority names its certificate by SHA-1. changes are pairs of texts in its configuration.
func sha1Authority(t testing.TB, changes ...string) (*anchortest.Authority, *x509.CertPool) {
	authority, roots := anchortest.StartAuthority(t)
	name := filepath.Join(authority.Dir, "tsa.cnf")
	config, err := os.ReadFile(name)
	storetest.Check(t, err)
	changed := strings.NewReplacer(append(changes, "ess_cert_id_alg = sha256", "ess_cert_id_alg = sha1")...).Replace(string(config))
	storetest.Check(t, os.WriteFile(name, []byte(changed), 0o600))
	return authority, roots
}

func TestACertificateThatIsNamedBySHA1(t *testing.T) {
	_, otherRoots := anchortest.StartAuthority(t)
	for name, c := range map[string]struct {
		changes    []string
		rsa, taken bool
	}{
		"ECDSA":             {taken: true},
		"RSA and SHA-512":   {changes: []string{"signer_digest = sha256", "signer_digest = sha512"}, rsa: true, taken: true},
		"with its chain":    {changes: []string{"digests =", "certs = root.pem\ness_cert_id_chain = yes\ndigests ="}, taken: true},
		"signed with SHA-1": {changes: []string{"signer_digest = sha256", "signer_digest = sha1"}},
	} {
		authority, roots := sha1Authority(t, c.changes...)
		if c.rsa {
			storetest.Check(t, authority.OpenSSL(strings.Fields("req -x509 -newkey rsa:2048 -nodes -keyout tsa.key -out tsa.pem -subj /CN=tsa "+
				"-CA root.pem -CAkey root.key -addext extendedKeyUsage=critical,timeStamping")...))
		}
		token, err := tsa.Request(t.Context(), authority.URL, []byte("data"), roots, 0)
		if (err == nil) != c.taken || !c.taken && !strings.Contains(err.Error(), "SHA-256") {
			t.Errorf("%s: %v", name, err)
		} else if c.taken && (token.Authority != "tsa" || token.ChainsTo(otherRoots) == nil) {
			t.Errorf("%s: the token of %q passes under other roots", name, token.Authority)
		}
	}
}
