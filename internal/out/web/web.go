// Package web is the viewer: it serves a trail to a browser on this machine, with the
// verdict on every page. It changes no evidence.
//
// Every address starts with a secret, and every link is relative, so no page holds the
// secret and no cookie gives it to the other ports of this machine.
package web

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"html/template"
	"io"
	"log"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dsmlog/dsm/internal/agent/price"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/internal/out/fleet"
)

// Options say what to show, and whom to trust.
type Options struct {
	// Path is a repository's directory, a bundle or an archive. Open, if set, opens it in place of [source.Examine].
	Path string
	Open func() (*store.Store, error)
	// Fleet, if set, finds anew each time the repositories to show in place of that one.
	Fleet func(context.Context) (*fleet.Fleet, error)
	// Root is the folder in which recorded paths start, or "" if it is not at hand.
	Root string
	// Verify has the keys and the outside evidence to judge by.
	Verify verify.Options
	// Prices may be nil.
	Prices *price.List
	Zone   *time.Location
	// Progress, if set, sees how far the first verification has come.
	Progress func(done, total uint64)
}

// Viewer serves one trail, or a fleet.
type Viewer struct {
	options   Options
	listener  net.Listener
	secret    string
	templates *template.Template
	// launcher is a folder to remove at the end, or "".
	launcher string

	// turn is held by whoever uses a state. One reader needs no more, and memory stays bounded.
	turn chan struct{}
	// One of these is set.
	home   *site
	estate *estate
	// done and total are those of a verification under way.
	done, total atomic.Uint64
	// extendsFrom is the size from which entries that were only added are checked on their own.
	extendsFrom uint64
}

// Listen opens a loopback address. The caller must go on to Serve.
func Listen(address string, options Options) (*Viewer, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || !isLoopback(host) {
		return nil, fault.Invalid("the viewer listens only on loopback, and %.80q is not such a HOST:PORT", address).
			WithHint("use 127.0.0.1:PORT, and from another machine: ssh -L PORT:127.0.0.1:PORT HOST")
	} else if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	v := &Viewer{options: options, secret: strings.ToLower(rand.Text()), turn: make(chan struct{}, 1), extendsFrom: 20_000}
	if options.Fleet != nil {
		v.estate = &estate{options: &v.options}
	} else {
		v.home = newSite(options)
	}
	if v.templates, err = parseTemplates(options.Zone); err != nil {
		return nil, err
	}
	v.listener, err = net.Listen("tcp", net.JoinHostPort(host, port))
	return v, err
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// URL returns the address of the overview, which holds the secret.
func (v *Viewer) URL() string { return "http://" + v.listener.Addr().String() + "/" + v.secret + "/" }

// Serve verifies the trail and answers until ctx ends, which is no error.
func (v *Viewer) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { v.answer(ctx, w, r) })}
	v.turn <- struct{}{}
	go func() {
		defer func() { <-v.turn }()
		if v.estate != nil {
			_ = v.estate.refresh(ctx, v.progress(v.options.Progress)) // the first page says why not
		} else if v.refresh(ctx, v.home, v.options.Progress) == nil {
			v.home.state.prepare(ctx)
		}
		v.total.Store(0)
	}()
	context.AfterFunc(ctx, func() { _ = server.Close() })
	err := server.Serve(v.listener)
	cancel()
	v.turn <- struct{}{}
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	if v.estate != nil {
		err = errors.Join(err, v.estate.close())
	} else {
		err = errors.Join(err, v.home.state.close())
	}
	return errors.Join(err, v.removeLauncher())
}

// progress returns what keeps count for a browser that waits, and tells also, if that is set.
func (v *Viewer) progress(also func(done, total uint64)) func(done, total uint64) {
	return func(done, total uint64) {
		v.done.Store(done)
		if v.total.Store(total); also != nil {
			also(done, total)
		}
	}
}

// pulse is that of what a page shows: the one trail, a place of the fleet, or all of that.
func (v *Viewer) pulse(slug string) string {
	if v.estate != nil {
		return v.estate.pulses.of(slug)
	}
	return pulseOf(v.options.Path)
}

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// answer lets in a request that names this machine and has the secret. ctx is the server's, so
// that a reader who gives up does not waste a verification.
func (v *Viewer) answer(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
		"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	host, _, err := net.SplitHostPort(r.Host) // any port, for a tunnel's sake
	if err != nil {
		host = r.Host
	}
	secret, name, slash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	last, slug := secret, ""
	if rest, within := strings.CutPrefix(name, placesDir); within && v.estate != nil {
		if found, page, more := strings.Cut(rest, "/"); found != "" {
			last, slug, name, slash = url.PathEscape(found), found, page, more
		}
	}
	switch {
	case !isLoopback(host):
		http.Error(w, "This viewer answers only under a loopback address or localhost.", http.StatusForbidden)
	case subtle.ConstantTimeCompare([]byte(secret), []byte(v.secret)) != 1:
		http.Error(w, "This address lacks the secret of the viewer that is running now.\n\n"+
			"Open the URL that \"dsm web\" printed. To follow a link from an earlier run or from someone else, paste it into the search box there.", http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "The viewer only reads.", http.StatusMethodNotAllowed)
	case !slash:
		w.Header().Set("Location", "./"+last+"/")
		w.WriteHeader(http.StatusFound)
	case name == "pulse":
		send(w, "text/plain", v.pulse(slug))
	case name == "style.css":
		send(w, "text/css", draw.Style+style)
	case name == "script.js":
		send(w, "text/javascript", draw.Script+script)
	case name == "icon.svg":
		send(w, "image/svg+xml", icon)
	default:
		v.respond(w, v.inTurn(ctx, r, slug, name))
	}
}

func send(w http.ResponseWriter, kind, content string) {
	w.Header().Set("Content-Type", kind+"; charset=utf-8")
	_, _ = io.WriteString(w, content) // the reader may have left
}

// response is a page, a redirect or a download.
type response struct {
	status   int
	html     bytes.Buffer
	location string
	file     *download
}

type download struct {
	name string
	size int64
	io.ReadCloser
}

// inTurn makes the response under a verdict on the files as they are now. While a long
// verification runs, a browser gets its progress instead.
func (v *Viewer) inTurn(ctx context.Context, r *http.Request, slug, name string) *response {
	const long = 100_000
	patience := time.NewTicker(time.Second)
	defer patience.Stop()
	for {
		select {
		case v.turn <- struct{}{}:
			defer func() { <-v.turn }()
			if v.estate != nil && slug == "" {
				return v.fleetPage(ctx, r, name)
			}
			return v.page(ctx, r, slug, name)
		case <-r.Context().Done():
			return &response{status: http.StatusServiceUnavailable}
		case <-patience.C:
			if done, total := v.done.Load(), v.total.Load(); (total > long || total > 0 && v.estate != nil) && r.Header.Get("Sec-Fetch-Dest") == "document" {
				return v.render(http.StatusAccepted, "progress", struct{ Done, Total uint64 }{done, total})
			}
		}
	}
}

func (v *Viewer) respond(w http.ResponseWriter, r *response) {
	switch header := w.Header(); {
	case r.location != "":
		header.Set("Location", r.location)
		w.WriteHeader(http.StatusFound)
	case r.file != nil:
		defer r.file.Close()
		header.Set("Content-Type", "application/octet-stream")
		header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
		header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": r.file.name}))
		header.Set("Content-Length", strconv.FormatInt(r.file.size, 10))
		_, _ = io.Copy(w, r.file) // the browser sees that it is short
	default:
		header.Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(r.status)
		_, _ = r.html.WriteTo(w)
	}
}
