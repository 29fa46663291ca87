package anchor_test

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

func storedTokens(r *anchortest.Repo) []string {
	return must(filepath.Glob(filepath.Join(r.Engine.Dir(), "anchors", "*.tsr")))
}

func TestOpenSSLIssuesAndVerifiesOurTimestamp(t *testing.T) {
	t.Parallel()
	authority, roots := anchortest.StartAuthority(t)
	_, otherRoots := anchortest.StartAuthority(t)
	r := anchortest.NewRepo(t, "a").Add("s", "one", "two")
	options := anchor.TimestampOptions{URL: authority.URL, Roots: roots}
	stamp := must(anchor.Timestamp(t.Context(), r.Repo, options))
	if again := must(anchor.Timestamp(t.Context(), r.Repo, options)); !stamp.New || again.New || !again.Time.Equal(stamp.Time) {
		t.Errorf("got %+v after %+v", again, stamp)
	}

	text, _, _ := bytes.Cut(stamp.Checkpoint.Note(), []byte("\n\n"))
	storetest.Check(t, os.WriteFile(filepath.Join(authority.Dir, "text"), append(text, '\n'), 0o600))
	storetest.Check(t, authority.OpenSSL("ts", "-verify", "-data", "text", "-in", storedTokens(r)[0], "-CAfile", "root.pem"))

	report := must(anchor.Verify(t.Context(), r.Add("s", "three").Repo, anchor.VerifyOptions{Roots: roots}))
	if x := report.Shards[0].Timestamped; !report.OK() || x.Entries != 2 || !x.Time.Equal(stamp.Time) || x.Trust != verdict.TrustPinned {
		t.Errorf("%s, %+v", report.Status, x)
	}
	if report := must(anchor.Verify(t.Context(), r.Repo, anchor.VerifyOptions{Roots: otherRoots})); report.Status != verdict.Untrusted {
		t.Errorf("under other roots: %s", report.Status)
	}
	if _, err := anchor.Timestamp(t.Context(), r.Repo, anchor.TimestampOptions{URL: authority.URL, Roots: otherRoots}); !errors.Is(err, repo.ErrRefused) {
		t.Errorf("asking under other roots: %v", err)
	}
}

func TestAFalseTokenIsNotStored(t *testing.T) {
	t.Parallel()
	authority, roots := anchortest.StartAuthority(t)
	r := anchortest.NewRepo(t, "a").Add("s", "one")
	earlier := must(anchor.Timestamp(t.Context(), r.Copy().Repo, anchor.TimestampOptions{URL: authority.URL, Roots: roots}))
	replayed := must(os.ReadFile(filepath.Join(authority.Dir, "r.tsr")))
	day := earlier.Time.Format("20060102")
	for name, change := range map[string]func([]byte) []byte{
		"a replay":    func([]byte) []byte { return replayed },
		"a web page":  func([]byte) []byte { return []byte("<html>") },
		"a cut reply": func(reply []byte) []byte { return reply[:len(reply)-1] },
		"an earlier time": func(reply []byte) []byte {
			generalizedTime := []byte("\x18\x0f" + day[:2])
			reply[bytes.Index(reply, generalizedTime)+len(generalizedTime)]--
			return reply
		},
		"another signature": func(reply []byte) []byte {
			reply[len(reply)-1] ^= 1
			return reply
		},
	} {
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			honest := httptest.NewRecorder()
			authority.ServeHTTP(honest, request)
			_, _ = w.Write(change(honest.Body.Bytes()))
		}))
		_, err := anchor.Timestamp(t.Context(), r.Repo, anchor.TimestampOptions{URL: web.URL, Roots: roots})
		if web.Close(); err == nil || len(storedTokens(r)) > 0 {
			t.Errorf("%s was taken", name)
		}
	}
}
