package collector

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/dsmlog/dsm/internal/base/fault"
)

type listener struct {
	net.Listener
	url    string
	hasTLS bool
}

func (l listener) serve(web *http.Server) error {
	if l.hasTLS {
		return web.ServeTLS(l, "", "")
	}
	return web.Serve(l)
}

func (s *Server) listen(ctx context.Context) error {
	if o := s.options; o.CertFile != "" || o.KeyFile != "" {
		c := &certificate{server: s}
		if err := c.renew(); err != nil {
			return fault.Invalid("the TLS certificate and key: %w", err)
		}
		s.tls = &tls.Config{GetCertificate: c.get, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	}
	for _, address := range s.options.Listen {
		listen := s.listenTCP
		if path, isSocket := strings.CutPrefix(address, "unix:"); isSocket {
			listen, address = s.listenUnix, path
		}
		l, err := listen(ctx, address)
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, l)
	}
	return nil
}

// listenTCP judges the address that it resolves to, before anything can connect.
func (s *Server) listenTCP(ctx context.Context, address string) (listener, error) {
	if _, _, err := net.SplitHostPort(address); err != nil { // or "" would listen everywhere
		return listener{}, fault.Invalid("%q is neither HOST:PORT nor unix:PATH", address)
	}
	var refusal error
	config := net.ListenConfig{Control: func(_, resolved string, _ syscall.RawConn) error {
		switch at, _ := netip.ParseAddrPort(resolved); {
		case at.Addr().IsLoopback():
		case s.options.Open:
			refusal = fault.Invalid("--open takes requests from anyone, so it listens only on loopback, and %s is not", address).WithHint("make a token with: dsm token add AGENT")
		case s.tls == nil && !s.options.Plaintext:
			refusal = fault.Invalid("tokens would reach %s in the clear", address).WithHint("give --tls-cert and --tls-key, or --plaintext where something else encrypts the way")
		}
		return refusal
	}}
	l, err := config.Listen(ctx, "tcp", address)
	if refusal != nil {
		return listener{}, refusal
	} else if err != nil {
		return listener{}, err
	} else if s.tls != nil {
		return listener{l, "https://" + l.Addr().String(), true}, nil
	}
	return listener{l, "http://" + l.Addr().String(), false}, nil
}

// listenUnix lets any user connect who can reach the path, as on loopback, unless no token is asked for.
func (s *Server) listenUnix(ctx context.Context, path string) (listener, error) {
	if path == "" || path[0] == '@' { // a socket with no file has no permissions
		return listener{}, fault.Invalid("unix: needs the path of a socket")
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = conn.Close() // it is in use, as listening will say
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // a server that was killed left it
		}
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return listener{}, err
	}
	mode := fs.FileMode(0o666)
	if s.options.Open {
		mode = 0o660
	}
	if err := os.Chmod(path, mode); err != nil {
		return listener{}, errors.Join(err, l.Close())
	}
	return listener{l, "unix:" + path, false}, nil
}

// certificate follows its files, so that a renewal needs no restart.
type certificate struct {
	server *Server

	mu     sync.Mutex
	loaded *tls.Certificate
	// changed has the times of both files as they were last tried.
	changed [2]int64
}

func (c *certificate) renew() error {
	o := c.server.options
	var changed [2]int64
	for i, path := range []string{o.CertFile, o.KeyFile} {
		if info, err := os.Stat(path); err == nil {
			changed[i] = info.ModTime().UnixNano()
		}
	}
	if changed == c.changed && c.loaded != nil {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
	if c.changed = changed; err == nil {
		c.loaded = &pair
	}
	return err
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.renew(); err != nil {
		c.server.log.Warn("the earlier TLS certificate stays in use", "error", err.Error())
	}
	return c.loaded, nil
}
