package endpoint

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestPostIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		answer   func(w http.ResponseWriter, r *http.Request, call int32)
		calls    int32
		answered int
	}{
		"a refusal is final": {func(w http.ResponseWriter, _ *http.Request, _ int32) { w.WriteHeader(403) }, 1, 403},
		"a redirect is not followed": {func(w http.ResponseWriter, r *http.Request, _ int32) {
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		}, 1, 307},
		"an outage that ends": {func(w http.ResponseWriter, _ *http.Request, call int32) {
			w.WriteHeader([]int{503, 429, 200}[call-1])
		}, 3, 200},
		"an outage that lasts": {func(w http.ResponseWriter, _ *http.Request, _ int32) { w.WriteHeader(500) }, 3, 0},
		"a long pause is not waited for": {func(w http.ResponseWriter, _ *http.Request, _ int32) {
			w.Header().Set("Retry-After", "86400")
			w.WriteHeader(429)
		}, 1, 0},
		"an endless answer": {func(w http.ResponseWriter, _ *http.Request, _ int32) { _, _ = w.Write(make([]byte, 2*maxAnswer)) }, 3, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.answer(w, r, calls.Add(1)) }))
			defer server.Close()
			answer, err := Post(t.Context(), server.URL, "text/plain", nil, time.Minute)
			if calls.Load() != c.calls || (err != nil) != (c.answered == 0) || err == nil && answer.Status != c.answered {
				t.Errorf("%d calls gave %+v, %v", calls.Load(), answer, err)
			}
		})
	}
}

func TestASilentServerTimesOut(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer server.Close()
	if _, err := Post(t.Context(), server.URL, "text/plain", nil, 10*time.Millisecond); err == nil {
		t.Error("got an answer")
	}
}
