package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// stallLimit is how long a server may send and take nothing.
const stallLimit = 60 * time.Second

// newHTTPClient returns a client that has no limit on a whole transfer, which may be large.
func newHTTPClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn}, nil
	}
	transport.DisableCompression, transport.MaxIdleConnsPerHost = true, uploaders
	return &http.Client{Transport: transport, CheckRedirect: checkRedirect}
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

// cutOff describes a transfer that ended early. It hides the cause's identity: an
// EOF must not pass for the end of a file, nor a missing socket for a missing file.
func cutOff(ctx context.Context, what string, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("reading %s: %s", what, cause.Error())
}
