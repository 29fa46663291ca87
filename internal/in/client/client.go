// Package client reaches a collector as the bearer of one token. The recorder does the
// rest: what is sent, what is spooled and when it is sent again are its business.
package client

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
)

// The variables that stand in for [Settings].
const (
	ServerVariable    = "DSM_SERVER"
	TokenVariable     = "DSM_TOKEN"
	TokenFileVariable = "DSM_TOKEN_FILE"
	CAFileVariable    = "DSM_CA_FILE"
)

// Settings say which collector to reach, and as whom.
type Settings struct {
	// Server is an http or https URL, or unix:PATH.
	Server string
	// TokenFile is read in place of the variable that holds the token.
	TokenFile string
	// CAFile has authorities to trust besides the system's.
	CAFile string
}

// OrEnvironment fills in what is not set.
func (s Settings) OrEnvironment() Settings {
	if s.TokenFile == "" && os.Getenv(TokenVariable) == "" {
		s.TokenFile = os.Getenv(TokenFileVariable)
	}
	s.Server, s.CAFile = cmp.Or(s.Server, strings.TrimSpace(os.Getenv(ServerVariable))), cmp.Or(s.CAFile, os.Getenv(CAFileVariable))
	return s
}

// Flags returns the settings as flags that hold in any folder. None has the token.
func (s Settings) Flags() []string {
	absolute := func(path string) string {
		full, _ := disk.Abs(path) // or else it stays as it is
		return cmp.Or(full, path)
	}
	if path, isSocket := strings.CutPrefix(s.Server, "unix:"); isSocket {
		s.Server = "unix:" + absolute(path)
	}
	flags := []string{"--server=" + s.Server}
	if s.TokenFile != "" {
		flags = append(flags, "--token-file="+absolute(s.TokenFile))
	}
	if s.CAFile != "" {
		flags = append(flags, "--ca-file="+absolute(s.CAFile))
	}
	return flags
}

// Client is a [record.Collector]. It is safe for concurrent use.
type Client struct {
	server, base, token string
	http                http.Client
	home
	// unusable is why nothing can be sent.
	unusable error
}

// New returns a client even with an error. That one sends nothing, but knows whether a policy binds.
func New(s Settings) (*Client, error) {
	c := &Client{server: strings.TrimRight(s.Server, "/"), http: http.Client{CheckRedirect: endpoint.NoRedirect}}
	c.unusable = cmp.Or(c.readToken(s.TokenFile), c.connect(s.CAFile))
	c.dir, c.address, c.madeBound = homeOf(c.server, c.token), c.server, saysBound(c.token)
	return c, c.unusable
}

// String returns the collector's address.
func (c *Client) String() string { return c.server }

// HasToken reports whether there is one. A collector that was started with --open needs none.
func (c *Client) HasToken() bool { return c.token != "" }

func (c *Client) readToken(file string) (err error) {
	text, source := []byte(os.Getenv(TokenVariable)), TokenVariable
	if strings.HasPrefix(file, tokenPrefix) && !disk.IsFile(file) {
		return fault.Invalid("--token-file takes the name of a file, and this looks like a token").WithHint("a process list shows it, so revoke it, and put the next in a file or in %s", TokenVariable)
	} else if file != "" {
		source = file
		if text, err = input.ParseFile(bytes.NewReader(nil), file, 4<<10, func(text []byte) ([]byte, error) { return text, nil }); err != nil {
			return fault.Invalid("the token: %w", err)
		}
	}
	token := strings.TrimSpace(string(text))
	if token == "" && file != "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' || r == '=' }) {
		return fault.Invalid("%s must hold a token and nothing else", source).WithHint("make one at the collector with: dsm token add AGENT")
	}
	c.token = token
	return nil
}

func (c *Client) connect(caFile string) error {
	if path, isSocket := strings.CutPrefix(c.server, "unix:"); isSocket && path != "" {
		c.base, c.http.Transport = "http://localhost", &http.Transport{
			ExpectContinueTimeout: time.Second,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", path)
			},
		}
		return nil
	}
	u, err := url.Parse(c.server)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(c.server, "?#"):
		// It is not shown, since a token may have been put in it.
		return fault.Invalid("the collector's address must be https://HOST[:PORT][/PATH], the same with http on loopback, or unix:PATH")
	case !endpoint.IsPrivate(u):
		return fault.Invalid("the token and the events would reach %s in the clear", u.Host).WithHint("use https, with --ca-file for an authority of your own, or a Unix socket")
	}
	transport, err := endpoint.Transport(u, caFile)
	if err == nil {
		transport.ExpectContinueTimeout = time.Second
		c.base, c.http.Transport = c.server, transport
	}
	return err
}

// WithholdToken takes the token out of this process's environment, and so of its children's.
func WithholdToken() {
	_, _ = os.Unsetenv(TokenVariable), os.Unsetenv(TokenFileVariable) // neither name is invalid
}
