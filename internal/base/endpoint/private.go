package endpoint

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"syscall"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// IsPrivate reports whether nobody on the network can read what is sent to a URL.
func IsPrivate(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || address.Unmap().IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

// Transport returns one for a URL, which also trusts the authorities in caFile if that
// is named. Where the URL [IsPrivate], it keeps that promise whatever a name resolves to.
func Transport(u *url.URL, caFile string) (*http.Transport, error) {
	t := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, DisableCompression: true}
	if u.Scheme == "http" && IsPrivate(u) {
		t.Proxy, t.DialContext = nil, (&net.Dialer{ControlContext: onlyLoopback}).DialContext
	}
	if caFile == "" {
		return t, nil
	}
	text, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fault.Invalid("the file of authorities: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(text), "\ufeff"))) {
		return nil, fault.Invalid("%s holds no certificate in PEM", caFile)
	}
	t.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return t, nil
}

func onlyLoopback(_ context.Context, _, resolved string, _ syscall.RawConn) error {
	if at, _ := netip.ParseAddrPort(resolved); !at.Addr().Unmap().IsLoopback() {
		return errors.New("the name does not lead to this machine")
	}
	return nil
}

// Cause returns a request's error without its URL, which may hold a secret.
func Cause(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
