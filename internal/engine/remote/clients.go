package remote

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// stallLimit is how long a server may send and take nothing.
	stallLimit = 60 * time.Second
	// maxIdle is how many connections to one server are kept for the next request.
	maxIdle = 32
)

// clients are made when first needed, and serve all that one command reads and writes.
type clients struct {
	web func() *http.Client
	s3  func() (*s3Client, error)
}

func newClients(ctx context.Context, getenv func(string) string) *clients {
	return &clients{
		web: sync.OnceValue(func() *http.Client { return newHTTPClient(nil, checkRedirect) }),
		s3:  sync.OnceValues(func() (*s3Client, error) { return newS3Client(ctx, getenv) }),
	}
}

// newHTTPClient returns a client that has no limit on a whole transfer, which may be large.
// With no roots it trusts the system's.
func newHTTPClient(roots *x509.CertPool, redirect func(*http.Request, []*http.Request) error) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn}, nil
	}
	if roots != nil {
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	transport.DisableCompression, transport.MaxIdleConnsPerHost = true, maxIdle
	return &http.Client{Transport: transport, CheckRedirect: redirect}
}

// checkRedirect keeps an origin from sending a mirror's requests to other machines or ports.
func checkRedirect(next *http.Request, via []*http.Request) error {
	from, to := via[0].URL, next.URL
	upgraded := from.Scheme == "http" && to.Scheme == "https" && to.Host == from.Hostname()
	if !upgraded && (to.Scheme != from.Scheme || to.Host != from.Host) {
		return fmt.Errorf("the server redirects to %s://%s: if you trust that, give its address", to.Scheme, to.Host)
	} else if len(via) >= 5 {
		return errors.New("the server keeps redirecting")
	}
	return nil
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit)) // the read reports a closed connection
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Write(p)
}
