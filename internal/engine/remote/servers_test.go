package remote

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/remotetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

func TestAWebServerThatRefusesASuffixLongerThanTheFile(t *testing.T) {
	t.Parallel()
	h := newHome(t, nil)
	h.fill(2, 100)
	h.attach(strings.NewReader("short"))
	h.checkpoint()
	var refusals atomic.Int64
	url := web(t, h.Dir(), func(w http.ResponseWriter, r *http.Request, files http.Handler) {
		var suffix int64
		_, notSuffix := fmt.Sscanf(r.Header.Get("Range"), "bytes=-%d", &suffix)
		if info, err := os.Stat(filepath.Join(h.Dir(), r.URL.Path)); notSuffix == nil && err == nil && info.Size() < suffix {
			refusals.Add(1)
			w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
			return
		}
		files.ServeHTTP(w, r)
	})
	dir := filepath.Join(t.TempDir(), "mirror")
	_, err := h.clone(url, dir)
	check(t, err)
	if h.mustMatch(dir); refusals.Load() != 1 {
		t.Errorf("the server had to refuse %d times", refusals.Load())
	}

	check(t, os.WriteFile(filepath.Join(h.Dir(), "format"), nil, 0o600))
	if _, err := h.clone(url, dir+"2"); err == nil || !strings.Contains(err.Error(), url+`/format says ""`) {
		t.Errorf("with an empty file: %v", err)
	}
}

func TestAWebServerThatDeniesWhatIsMissingIsExplained(t *testing.T) {
	t.Parallel()
	h := newHome(t, nil)
	h.fill(1, 2)
	url := web(t, h.Dir(), func(w http.ResponseWriter, r *http.Request, files http.Handler) {
		if _, err := os.Stat(filepath.Join(h.Dir(), r.URL.Path)); err != nil {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		files.ServeHTTP(w, r)
	})
	_, cloneErr := h.clone(url, filepath.Join(t.TempDir(), "mirror"))
	_, verifyErr := NewReader(t.Context(), h.options).Verify(url, h.trust())
	for _, err := range []error{cloneErr, verifyErr} {
		if isFinal(err) || !strings.Contains(fault.Hint(err), "ListBucket") {
			t.Errorf("got %v, with the hint %q", err, fault.Hint(err))
		}
	}
}

// testDemandingBucket plays a bucket with Object Lock and a policy that demands a KMS key.
func testDemandingBucket(t *testing.T, h *home, url string) {
	const key = "arn:aws:kms:us-east-1:111122223333:key/trail"
	server := h.bucket(url).client
	strict := h.through(func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		body, _ := io.ReadAll(r.Body) // a short one fails the checksum
		sum := md5.Sum(body)
		algorithm := r.Header.Get("X-Amz-Server-Side-Encryption")
		switch {
		case r.Method != http.MethodPut && algorithm != "", r.Method == http.MethodPut && r.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]):
			w.WriteHeader(http.StatusBadRequest)
			return
		case r.Method == http.MethodPut && (algorithm != "aws:kms" || r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") != key):
			w.WriteHeader(http.StatusForbidden)
			return
		case r.Method == http.MethodPut: // the server behind has no KMS
			r.Header.Del("X-Amz-Server-Side-Encryption")
			r.Header.Del("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id")
			if err := server.signer.SignHTTP(r.Context(), server.account.keys, r, r.Header.Get("X-Amz-Content-Sha256"), "s3", server.account.region, time.Now()); err != nil {
				t.Error(err)
			}
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		s3.ServeHTTP(w, r)
	})
	h.fill(1, 2)
	h.checkpoint()
	if _, err := strict.push(url); !strings.Contains(fault.Hint(err), sseKeyVariable) {
		t.Errorf("with no key: %v", err)
	}
	if _, err := strict.with(sseKeyVariable, key).with(sseVariable, "AES256").push(url); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("with a key that the algorithm cannot use: %v", err)
	}
	strict = strict.with(sseKeyVariable, key)
	if strict.mustPush(url); strict.tipAt(url) != h.tipAt(h.Dir()) {
		t.Error("the copy is behind")
	}
}

func TestABucketsRefusalIsRepeatedSafely(t *testing.T) {
	t.Parallel()
	const token = "dummy/session+token"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, "<Error><Code>AccessDenied</Code><Message>%s %s %s dummy%%2Fsession%%2Btoken \u009b2J\nexplicit deny %s</Message></Error>",
			remotetest.AccessKey, remotetest.SecretKey, token, strings.Repeat("long ", 5000))
	}))
	defer server.Close()
	b := newHome(t, map[string]string{endpointVariable: server.URL, "AWS_ACCESS_KEY_ID": remotetest.AccessKey,
		"AWS_SECRET_ACCESS_KEY": remotetest.SecretKey, "AWS_SESSION_TOKEN": token}).bucket("s3://trails/a")
	_, listErr := b.list("", false)
	_, _, getErr := b.get("x", 1)
	for permission, err := range map[string]error{"PutObject": b.putBytes("x", nil, nil), "DeleteObject": b.remove("x"), "ListBucket": listErr, "GetObject": getErr} {
		if text := err.Error(); !strings.Contains(text, "explicit deny") || strings.Contains(text, "dummy") || strings.ContainsAny(text, "\u009b\n") ||
			len(text) > 1000 || !strings.Contains(fault.Hint(err), permission) {
			t.Errorf("%s: %q, with the hint %q", permission, text, fault.Hint(err))
		}
	}
}

// readOnlyDisk refuses each write, as a disk mounted so does even for root.
type readOnlyDisk struct{ billy.Filesystem }

func (readOnlyDisk) MkdirAll(string, fs.FileMode) error { return syscall.EROFS }

func (d readOnlyDisk) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	if flag&(os.O_WRONLY|os.O_RDWR) != 0 {
		return nil, syscall.EROFS
	}
	return d.Filesystem.OpenFile(name, flag, mode)
}

func testReadOnlySource(t *testing.T, h *home, url string) {
	h.fill(2, 100)
	h.checkpoint()
	source, err := store.OpenFS(readOnlyDisk{h.Files().FS}, h.options.Store)
	check(t, err)
	defer source.Close()
	for _, to := range []string{url, filepath.Join(t.TempDir(), "copy")} {
		result, err := Push(t.Context(), source, to, h.options)
		if check(t, err); h.tipAt(to) != h.tipAt(h.Dir()) || !strings.Contains(fmt.Sprint(result.Notes), "dsm erase") {
			t.Errorf("%s: %+v", to, result.Transfer)
		}
	}
	if notes := h.mustPush(url).Notes; len(notes) > 0 {
		t.Errorf("from a disk that can be written: %v", notes)
	}
}

func TestAHomeThatIsBehindAWitnessFailsFromAfar(t *testing.T) {
	t.Parallel()
	address, env := remotetest.SSH(t, "")
	h, w := newHome(t, env), anchortest.StartWitness(t, "w")
	vkey, err := anchor.LogKey((*repo.Repo)(h.Store))
	check(t, err)
	w.Register(vkey)
	how := h.trust()
	how.Outside.Policy, err = checkpoint.ParsePolicy([]byte(w.Line() + "quorum w"))
	check(t, err)
	cosign := func() {
		h.fill(1, 1)
		_, err := anchor.Witness(t.Context(), (*repo.Repo)(h.Store), anchor.WitnessOptions{Policy: (*anchor.Policy)(how.Outside.Policy)})
		check(t, err)
	}
	cosign()
	old, mirror := h.twin().Dir(), filepath.Join(t.TempDir(), "mirror")
	h.mustPush(mirror)
	cosign()
	for dir, want := range map[string]verdict.WitnessOutcome{h.Dir(): verdict.WitnessAgrees, old: verdict.WitnessRollback, mirror: verdict.WitnessAhead} {
		for _, url := range []string{web(t, dir, plainly), "ssh://" + address + dir} {
			report, err := NewReader(t.Context(), h.options).Verify(url, how)
			if check(t, err); report.Witnesses.Answers[0].Outcome != want || report.OK() == (dir == old) {
				t.Errorf("%s is %s with %+v, want %s", url, report.Status, report.Witnesses, want)
			}
		}
	}
}
