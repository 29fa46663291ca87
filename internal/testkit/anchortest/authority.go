// Package anchortest starts witnesses and timestamp authorities for tests, on loopback.
package anchortest

import (
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

const authorityConfig = `[tsa]
default_tsa = t
[t]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
digests = sha256
default_policy = 1.2.3.4.1
ess_cert_id_alg = sha256
`

// Authority is `openssl ts` behind a web server. Its directory holds root.pem and tsa.cnf.
type Authority struct {
	*httptest.Server
	Dir     string
	program string
	mu      sync.Mutex // requests share their files
}

// NewAuthority makes a root and a signer in dir, and starts to serve. The caller closes it.
func NewAuthority(openssl, dir string) (*Authority, error) {
	const newKey = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
	a := &Authority{Dir: dir, program: openssl}
	if err := os.WriteFile(filepath.Join(dir, "tsa.cnf"), []byte(authorityConfig), 0o600); err != nil {
		return nil, err
	}
	for _, line := range []string{
		newKey + "-keyout root.key -out root.pem -subj /CN=root -days 3650",
		newKey + "-keyout tsa.key -out tsa.pem -subj /CN=tsa -days 365 -CA root.pem -CAkey root.key " +
			"-addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=critical,timeStamping",
	} {
		if err := a.OpenSSL(strings.Fields(line)...); err != nil {
			return nil, err
		}
	}
	a.Server = httptest.NewServer(a)
	return a, nil
}

// StartAuthority returns an authority that lasts as long as the test, and its root.
func StartAuthority(t testing.TB) (*Authority, *x509.CertPool) {
	t.Helper()
	a, err := NewAuthority(testenv.Tool(t, "openssl"), t.TempDir())
	storetest.Check(t, err)
	t.Cleanup(a.Close)
	root, err := os.ReadFile(filepath.Join(a.Dir, "root.pem"))
	storetest.Check(t, err)
	roots, err := tsa.ParseRoots(root)
	storetest.Check(t, err)
	return a, roots
}

// OpenSSL runs openssl in the authority's directory.
func (a *Authority) OpenSSL(args ...string) error {
	cmd := exec.Command(a.program, args...)
	cmd.Dir = a.Dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("openssl %s: %w\n%s", args[0], err, out)
	}
	return nil
}

func (a *Authority) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	query, err := io.ReadAll(r.Body)
	if err == nil {
		err = os.WriteFile(filepath.Join(a.Dir, "q.tsq"), query, 0o600)
	}
	if err == nil {
		err = a.OpenSSL("ts", "-reply", "-config", "tsa.cnf", "-queryfile", "q.tsq", "-out", "r.tsr")
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/timestamp-reply")
	http.ServeFile(w, r, filepath.Join(a.Dir, "r.tsr"))
}
