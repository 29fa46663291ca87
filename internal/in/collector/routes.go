package collector

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/internal/in/otlp"
	"github.com/dsmlog/dsm/objects"
)

const (
	maxLines = 100_000
	// A request takes about so many bytes besides its own until it is committed, and its reply so many.
	lineCost, replyCost = 256, 32
	// recentEntries of a shard are searched for an agent's traces after a start.
	recentEntries = 1 << 16
)

var anonymous = &Token{Agent: Anonymous, Shards: []string{"*"}}

var (
	unauthorized = &otlp.Refusal{Status: http.StatusUnauthorized, Message: "the request needs a valid token, in the header Authorization: Bearer TOKEN"}
	unavailable  = &otlp.Refusal{Status: http.StatusServiceUnavailable, Message: batch.ErrUnavailable.Error()}
	busy         = &otlp.Refusal{Status: http.StatusTooManyRequests, Message: errBusy.Error()}
)

// visit is a request whose token is good. It is the request's [otlp.Sink].
type visit struct {
	*agent
	claim
	token  *Token
	secret string
	// shard is where OTLP goes.
	shard string
}

// route answers a visit, or returns the refusal with which it has.
type route struct {
	name   string
	serve  func(*visit, http.ResponseWriter, *http.Request) *otlp.Refusal
	refuse func(http.ResponseWriter, *http.Request, *otlp.Refusal)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/batch", s.guarded(route{"batch", (*visit).serveBatch, refuseBatch}))
	mux.Handle("POST /v1/record", s.guarded(route{"record", (*visit).serveRecord, refuseBatch}))
	for _, signal := range otlp.Paths() {
		mux.Handle("POST "+signal, s.guarded(route{"otlp", (*visit).serveOTLP, otlp.Refuse}))
	}
	mux.HandleFunc("GET /healthz", s.serveHealth)
	mux.HandleFunc("GET /metrics", s.serveMetrics)
	mux.Handle("/", s.astray())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = path.Clean(r.URL.Path) // an address that ends in a slash gives two, and few senders follow a redirect
		mux.ServeHTTP(w, r)
	})
}

// astray answers a request for no route. An exporter drops what it sent, so the operator is told.
func (s *Server) astray() http.HandlerFunc {
	counts := s.metrics.route("none")
	refusal := &otlp.Refusal{Status: http.StatusNotFound, Message: "there is no such route: POST to /v1/batch, /v1/traces or /v1/logs, " +
		"and give DSM_SERVER and OTEL_EXPORTER_OTLP_ENDPOINT none of those paths"}
	return func(w http.ResponseWriter, r *http.Request) {
		counts.add(refusal.Status)
		s.logRefusal("none", r, nil, refusal.Status)
		refuseBatch(w, r, refusal)
	}
}

func (s *Server) guarded(to route) http.HandlerFunc {
	counts := s.metrics.route(to.name)
	return func(w http.ResponseWriter, r *http.Request) {
		s.requests.RLock()
		defer s.requests.RUnlock()
		v, refusal := s.admit(r)
		if refusal == nil {
			if refusal = v.serve(to, w, r); refusal != nil {
				drain(r)
			}
		} else {
			if refusal == unauthorized {
				w.Header().Set("WWW-Authenticate", `Bearer realm="dsm"`)
			}
			to.refuse(w, r, refusal)
		}
		if refusal == nil {
			counts.add(http.StatusOK)
		} else {
			counts.add(refusal.Status)
			s.logRefusal(to.name, r, v, refusal.Status)
		}
	}
}

func (v *visit) serve(to route, w http.ResponseWriter, r *http.Request) *otlp.Refusal {
	defer v.release()
	return to.serve(v, w, r)
}

// drain lets a client that reads only once it has written see why it is refused. It would
// otherwise see a broken connection, and send a request that is too large for ever.
func drain(r *http.Request) {
	if r.ProtoMajor == 1 && r.Header["Expect"] == nil {
		_, _ = io.Copy(io.Discard, r.Body) // until the request's time is up
	}
}

func (s *Server) admit(r *http.Request) (*visit, *otlp.Refusal) {
	v := &visit{token: anonymous}
	var err error
	switch given := r.Header.Get("Authorization"); {
	case given != "":
		scheme, secret, _ := strings.Cut(given, " ")
		if v.secret = strings.TrimSpace(secret); !strings.EqualFold(scheme, "Bearer") {
			return nil, unauthorized
		} else if v.token, err = s.tokens.find(v.secret); v.token == nil && err == nil {
			return nil, unauthorized
		}
	case !s.options.Open:
		return nil, unauthorized
	case isFromBrowser(r):
		return nil, &otlp.Refusal{Status: http.StatusForbidden, Message: "a web page, or a request for another host than loopback, needs a token"}
	}
	if err == nil {
		v.agent, err = s.agent(v.token.Agent)
	}
	if err != nil {
		s.trouble(err)
		return nil, unavailable
	}
	v.claim = claim{budget: &s.budget, account: &v.agent.account}
	return v, nil
}

// isFromBrowser reports what a page can make a browser send to loopback: a POST, which has an
// Origin, perhaps to a name of the page's own that it has made resolve there.
func isFromBrowser(r *http.Request) bool {
	if r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil {
		return true
	} else if _, isSocket := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); isSocket || r.TLS != nil {
		return false
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	address, _ := netip.ParseAddr(host)
	return !address.IsLoopback() && !strings.EqualFold(host, "localhost")
}

// recheck comes once the body is in, so that a slow request does not outlive its token.
func (v *visit) recheck() error {
	stands, err := v.token.stands()
	if err != nil {
		v.Failed(err)
		return unavailable
	} else if !stands {
		return unauthorized
	}
	return nil
}

func (v *visit) serveBatch(w http.ResponseWriter, r *http.Request) *otlp.Refusal {
	body, err := v.readBatch(r)
	if err != nil {
		refusal, _ := errors.AsType[*otlp.Refusal](err)
		refusal = cmp.Or(refusal, unavailable)
		refuseBatch(w, r, refusal)
		return refusal
	}
	answer := v.remote.Serve(body, batch.Caller{Token: []byte(v.secret), Shard: r.Header.Get("Dsm-Shard"), Permit: v.token.permit})
	v.server.metrics.failedLines.Add(uint64(answer.Failed))
	w.Header()["Content-Type"] = linesType
	var refusal *otlp.Refusal
	if answer.Unavailable {
		refusal = unavailable
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(refusal.Status)
	}
	_, _ = w.Write(answer.Replies) // a client that has gone sends its request again
	return refusal
}

var linesType = []string{"application/x-ndjson"}

func (v *visit) readBatch(r *http.Request) ([]byte, error) {
	body, err := otlp.ReadBody(r, v.server.options.MaxBytes, func(bytes int) error { return v.Reserve(r.Context(), bytes) })
	if err != nil {
		return nil, err
	}
	switch lines := bytes.Count(bytes.TrimSpace(body), []byte("\n")) + 1; {
	case lines > maxLines:
		return nil, &otlp.Refusal{Status: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("the request has more than %d lines: send smaller batches", maxLines)}
	case bytes.HasPrefix(body, []byte{0xff, 0xfe}) || bytes.HasPrefix(body, []byte{0xfe, 0xff}):
		return nil, &otlp.Refusal{Status: http.StatusBadRequest, Message: "the request is in UTF-16, and must be in UTF-8"}
	case bytes.HasPrefix(body, []byte{0x1f, 0x8b}):
		return nil, &otlp.Refusal{Status: http.StatusBadRequest, Message: "the request is compressed, and needs the header Content-Encoding: gzip"}
	case lines > 1:
		err = v.Reserve(r.Context(), min(lines, batch.MaxWaiting)*lineCost+lines*replyCost)
	}
	return body, cmp.Or(err, v.recheck())
}

// refuseBatch answers for the whole body, as the protocol would for a line.
func refuseBatch(w http.ResponseWriter, _ *http.Request, why *otlp.Refusal) {
	code := "invalid"
	switch why.Status {
	case http.StatusUnauthorized, http.StatusForbidden:
		code = "refused"
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		code = "io"
		w.Header().Set("Retry-After", "1")
	}
	w.Header()["Content-Type"] = linesType
	w.WriteHeader(why.Status)
	reply := jsonx.Object{}.With("error", jsonx.Object{}.WithText("code", code).WithText("message", why.Message).With("hint", []byte(`""`)))
	_, _ = io.WriteString(w, string(reply)+"\n")
}

func (v *visit) serveOTLP(w http.ResponseWriter, r *http.Request) *otlp.Refusal {
	v.shard = cmp.Or(r.Header.Get("Dsm-Shard"), view.SessionShard)
	if err := v.token.permit(v.shard); err != nil {
		refusal := refusalOf(err)
		otlp.Refuse(w, r, refusal)
		return refusal
	}
	return v.server.receiver.Serve(w, r, v.name+"\x00"+v.shard, v)
}

func refusalOf(err error) *otlp.Refusal {
	switch {
	case errors.Is(err, fault.ErrInvalid):
		return &otlp.Refusal{Status: http.StatusBadRequest, Message: err.Error()}
	case errors.Is(err, fault.ErrRefused):
		return &otlp.Refusal{Status: http.StatusForbidden, Message: err.Error()}
	}
	return unavailable
}

// Reserve implements [otlp.Sink].
func (v *visit) Reserve(ctx context.Context, bytes int) error {
	if v.reserve(ctx, bytes) != nil {
		return busy
	}
	return nil
}

// Write implements [otlp.Sink].
func (v *visit) Write(_ context.Context, items []otlp.Item) error {
	if err := v.recheck(); err != nil {
		return err
	}
	events := make([]record.Prepared, len(items))
	for i, item := range items {
		events[i] = item.Event.Keyed(spanKey(item.Key)).Unless(spanKey(item.Unless))
	}
	v.Recorder(v.shard).WriteAll(events)
	var refusal *otlp.Refusal
	for _, event := range events {
		if _, err := event.Outcome(); err != nil && refusal != unavailable {
			refusal = refusalOf(err)
		}
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

// spanKey keeps OTLP's keys apart from those that a client chooses.
func spanKey(key string) string {
	if key == "" {
		return ""
	}
	return "\xffotlp " + key
}

// Recent implements [otlp.Sink].
func (v *visit) Recent() iter.Seq[*objects.Record] {
	return func(yield func(*objects.Record) bool) {
		isOwn, err := plan.SignedBy(v.server.store, v.name)
		if err != nil {
			return
		}
		stages, _ := v.server.lane(v.shard).settledStages() // with none, nothing is remembered
		for _, stage := range slices.Backward(stages) {
			for r, err := range v.server.store.Log(stage.Shard, chain.Query{NewestFirst: true, From: stage.Size - min(stage.Size, recentEntries), Match: isOwn}) {
				if err != nil {
					break
				} else if !yield(r) {
					return
				}
			}
		}
	}
}
