package collector

import (
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// A failure is logged at most once in quietTime for each kind, and makes the server unhealthy for
// sickTime unless a commit works sooner. It must pass, since a balancer sends an unhealthy server nothing.
const (
	quietTime = time.Second
	sickTime  = 10 * time.Second
)

// health is what has gone wrong lately.
type health struct {
	mu sync.Mutex
	// failing has the time of the last commit of each shard where that failed.
	failing map[string]time.Time
	logged  map[string]time.Time
}

// mayLog keeps a flood of requests from flooding the log. The metrics count them all.
func (h *health) mayLog(kind string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.logged[kind]) < quietTime {
		return false
	} else if h.logged == nil {
		h.logged = map[string]time.Time{}
	}
	h.logged[kind] = time.Now()
	return true
}

func (s *Server) trouble(err error, about ...any) {
	if s.metrics.troubles.Add(1); s.health.mayLog("trouble") {
		s.log.Error("cannot record", append(about, explain(err)...)...)
	}
}

// explain returns an error for the log. It may quote what a client sent, or an address with a password.
func explain(err error) []any {
	fields := []any{"error", clean(err.Error())}
	if hint := fault.Hint(err); hint != "" {
		fields = append(fields, "hint", clean(hint))
	}
	return fields
}

func clean(text string) string {
	redacted, _ := redact.Redactor{}.Apply([]byte(text))
	return string(redacted)
}

func (s *Server) failed(shard string, err error) {
	s.trouble(err, "shard", clean(shard))
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	if s.health.failing == nil {
		s.health.failing = map[string]time.Time{}
	}
	s.health.failing[shard] = time.Now()
}

func (s *Server) worked(shard string) {
	s.health.mu.Lock()
	_, hadFailed := s.health.failing[shard]
	delete(s.health.failing, shard)
	s.health.mu.Unlock()
	if hadFailed && s.health.mayLog("recovery") {
		s.log.Info("recording again", "shard", clean(shard))
	}
}

func (s *Server) isHealthy() bool {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	for _, at := range s.health.failing {
		if time.Since(at) < sickTime {
			return false
		}
	}
	return true
}

func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if !s.isHealthy() {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "a commit has failed: see the log", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// logRefusal says nothing that the client chose.
func (s *Server) logRefusal(route string, r *http.Request, v *visit, status int) {
	if !s.health.mayLog(http.StatusText(status)) {
		return
	}
	fields := []any{"route", route, "status", status, "from", r.RemoteAddr}
	if v != nil {
		fields = append(fields, "agent", v.name, "token_id", v.token.ID)
	}
	s.log.Warn("refused", fields...)
}

// httpLog takes what net/http has to say, such as that a handshake failed.
func (s *Server) httpLog() *log.Logger { return log.New(logWriter{s}, "", 0) }

type logWriter struct{ server *Server }

func (w logWriter) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); strings.Contains(text, "panic") || w.server.health.mayLog("http") {
		w.server.log.Warn("http", "text", clean(text))
	}
	return len(line), nil
}
