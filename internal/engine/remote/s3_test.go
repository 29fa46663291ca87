package remote

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/remotetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

const endpointVariable = "AWS_ENDPOINT_URL"

func TestS3(t *testing.T) {
	t.Parallel()
	env := remotetest.S3(t)
	for name, test := range map[string]func(*testing.T, *home, string){
		"transfers": testTransfers, "interrupted push": testInterruptedPush, "racing pushers": testRacingPushers,
		"reader beside a push": testReaderBesideAPush, "no conditions": testServerWithoutConditions,
		"dishonest": testDishonestBucket, "large blob": testLargeBlob, "long listing": testLongListing,
		"busy server, é+%&=$": testBusyServer, "outside evidence": testOutsideEvidence, "losses": testLosses,
		"demanding": testDemandingBucket, "read-only source": testReadOnlySource, "part": testPart, "rolls": testRolls,
		"refused": testRefusedPushes, "few requests": testFewRequests, "unlistable": testUnlistableFolder,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newHome(t, env), "s3://"+remotetest.Bucket+"/"+name)
		})
	}
}

// through returns h with its requests to S3 passing a handler.
func (h *home) through(around func(http.ResponseWriter, *http.Request, http.Handler)) *home {
	target, err := url.Parse(h.options.Getenv(endpointVariable))
	check(h.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { around(w, r, proxy) }))
	h.t.Cleanup(server.Close)
	return h.with(endpointVariable, server.URL)
}

func (h *home) bucket(url string) *bucket {
	a, err := parseAddress(url)
	check(h.t, err)
	b, err := newSession(h.t.Context(), h.options).openBucket(a)
	check(h.t, err)
	return b
}

// objectsAt returns every object, with packs and blobs decompressed.
func (h *home) objectsAt(url string) map[string][]byte {
	b, all := h.bucket(url), map[string][]byte{}
	keys, err := b.list("", true)
	check(h.t, err)
	decoder, _ := zstd.NewReader(nil)
	defer decoder.Close()
	for key := range keys {
		all[key], _, err = b.get(key, partSize)
		if check(h.t, err); strings.Contains(key, ".pack.") || strings.Contains(key, "/objects/") {
			all[key], err = decoder.DecodeAll(all[key], nil)
			check(h.t, err)
		}
	}
	return all
}

func (h *home) overwrite(url, key string, data []byte) {
	check(h.t, h.bucket(url).putBytes(key, data, nil))
}

func isManifestWrite(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, manifestKey)
}

func testTransfers(t *testing.T, h *home, url string) {
	c := newCable(t, h.options.Getenv(endpointVariable))
	var pushed []int64
	exercise(t, h.with(endpointVariable, "http://"+c.address), place{url, c, func() { pushed = append(pushed, h.mustPush(url).Bytes) }})
	if pushed[1] > pushed[0]/3 {
		t.Errorf("the pushes moved %d bytes", pushed)
	}

	c.left.Store(pushed[0] * 3 / 4)
	if _, err := h.with(endpointVariable, "http://"+c.address).push(url + "-2"); err == nil || isFinal(err) {
		t.Fatalf("a cut push returned %v", err)
	}
	if rest := h.mustPush(url + "-2").Bytes; rest > pushed[0]*4/5 || h.tipAt(url+"-2") != h.tipAt(h.Dir()) {
		t.Errorf("the resumed push moved %d bytes of %d", rest, pushed[0])
	}
}

// testInterruptedPush ends a push at each of its writes, which the server may or may not have done.
func testInterruptedPush(t *testing.T, start *home, prefix string) {
	const secret = "sk-live-4242"
	start.fill(1, 3)
	start.attach(strings.NewReader(secret))
	_, err := start.Append("a", store.Event{Body: store.Text([]byte(secret))})
	check(t, err)
	h := start.twin()
	h.options.Apply.Erasures = true
	h.erase("a@3")
	h.erase("a@4")
	h.fill(1, 1)
	h.checkpoint()
	before, after := start.tipAt(start.Dir()), h.tipAt(h.Dir())
	for k, struck := int64(1), true; struck; k++ {
		url := fmt.Sprint(prefix, "/", k)
		start.mustPush(url)
		var writes atomic.Int64
		_, err := h.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			n := writes.Load()
			if r.Method != http.MethodGet {
				n = writes.Add(1)
			}
			if n < k {
				server.ServeHTTP(w, r)
				return
			} else if n == k && (k%2 == 0 || isManifestWrite(r)) {
				server.ServeHTTP(httptest.NewRecorder(), r)
			}
			w.WriteHeader(http.StatusTeapot) // which is not tried again
		}).push(url)
		struck = writes.Load() >= k
		if tip := h.tipAt(url); (err == nil) == struck || isFinal(err) || tip != after && (tip != before || err == nil) {
			t.Fatalf("stopped at write %d, the push returned %v and left the tip %s", k, err, tip)
		}
		h.mustPush(url)
		stored := h.objectsAt(url)
		for key, data := range stored {
			if bytes.Contains(data, []byte(secret)) || bytes.Contains(data, []byte(remotetest.AccessKey)) {
				t.Fatalf("stopped at write %d and run again, the push left a secret in %s", k, key)
			}
		}
		if named := bytes.Count(stored[manifestKey], []byte(`"digest"`)); h.tipAt(url) != after || len(stored) != named+2 {
			t.Fatalf("stopped at write %d, %d objects are left, want a manifest, a checkpoint and %d files", k, len(stored), named)
		}
	}
}

func testRacingPushers(t *testing.T, h *home, url string) {
	h.fill(1, 3)
	h.mustPush(url)
	pushers := []*home{h, h.twin()}
	errs := make([]error, len(pushers))
	var ready, done sync.WaitGroup
	ready.Add(len(pushers))
	for i, pusher := range pushers {
		pusher.fill(1, 2)
		arrive := sync.OnceFunc(ready.Done)
		// Both have read the same manifest before either writes.
		racer := pusher.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if isManifestWrite(r) {
				arrive()
				ready.Wait()
			}
			server.ServeHTTP(w, r)
		})
		done.Go(func() { _, errs[i] = racer.push(url); arrive() })
	}
	done.Wait()
	winner := slices.Index(errs, nil)
	if winner < 0 || !errors.Is(errs[1-winner], fault.ErrDamaged) || !strings.Contains(errs[1-winner].Error(), "has forked") {
		t.Fatalf("the pushes returned %v", errs)
	}
	dir := filepath.Join(t.TempDir(), "clone")
	_, err := h.clone(url, dir)
	check(t, err)
	pushers[winner].mustMatch(dir)
	if failing, _ := h.conflictsAt(url); failing != 1 {
		t.Errorf("%d proofs fail the bucket's verdict", failing)
	}
}

func testReaderBesideAPush(t *testing.T, h *home, url string) {
	h.options.Apply.Erasures = true
	h.fill(1, 60)
	h.mustPush(url)
	for k, struck := int64(1), true; struck; k++ {
		var seen atomic.Int64
		h.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if seen.Add(1) == k { // this replaces every pack
				h.erase(fmt.Sprint("a@", k))
				h.checkpoint()
				h.mustPush(url)
			}
			server.ServeHTTP(w, r)
		}).tipAt(url)
		struck = seen.Load() >= k
	}
}

func testServerWithoutConditions(t *testing.T, h *home, url string) {
	h.fill(1, 1)
	for _, header := range []string{"If-Match", "If-None-Match"} {
		_, err := h.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Header.Get(header) == "" {
				server.ServeHTTP(w, r)
			}
		}).push(url)
		if !errors.Is(err, fault.ErrRefused) || !strings.Contains(err.Error(), "ignores conditional writes") || len(h.objectsAt(url)) > 0 {
			t.Errorf("without %s, the push returned %v", header, err)
		}
	}
}

func testDishonestBucket(t *testing.T, h *home, prefix string) {
	h.fill(1, 20)
	old := h.twin()
	h.fill(1, 1)
	h.checkpoint()
	pack := func(url string) (string, []byte) {
		for key := range h.objectsAt(url) {
			if strings.Contains(key, "packs/a/") && strings.Contains(key, ".pack.") {
				data, _, err := h.bucket(url).get(key, partSize)
				check(t, err)
				return key, data
			}
		}
		return "", nil
	}
	tricks := map[string]func(url string, first map[string][]byte){
		"changed": func(url string, _ map[string][]byte) {
			key, data := pack(url)
			data[len(data)/2] ^= 1
			h.overwrite(url, key, data)
		},
		"short": func(url string, _ map[string][]byte) {
			key, data := pack(url)
			h.overwrite(url, key, data[:len(data)/2])
		},
		"lost": func(url string, _ map[string][]byte) { key, _ := pack(url); check(t, h.bucket(url).remove(key)) },
		"escaping": func(url string, _ map[string][]byte) {
			h.overwrite(url, manifestKey, bytes.Replace(h.objectsAt(url)[manifestKey], []byte(`"refs/a"`), []byte(`"refs/../../a"`), 1))
		},
		"old":         func(url string, first map[string][]byte) { h.overwrite(url, manifestKey, first[manifestKey]) },
		"no-manifest": func(url string, _ map[string][]byte) { check(t, h.bucket(url).remove(manifestKey)) },
	}
	for name, trick := range tricks {
		url, dir := prefix+"/"+name, filepath.Join(t.TempDir(), "mirror")
		old.mustPush(url)
		first := h.objectsAt(url)
		h.mustPush(url)
		trick(url, first)
		_, err := h.clone(url, dir)
		if _, statErr := os.Stat(dir); !isFinal(err) && !errors.Is(err, fault.ErrNotFound) || statErr == nil {
			t.Errorf("%s: the clone returned %v", name, err)
		}
	}
	h.mustPush(prefix + "/honest")
	reader := NewReader(t.Context(), h.options)
	found, _, err := reader.Repositories(prefix)
	check(t, err)
	passing := slices.DeleteFunc(slices.Clone(found), func(url string) bool {
		report, err := reader.Verify(url, h.trust())
		return isFinal(err) || errors.Is(err, fault.ErrNotFound) || err == nil && !report.OK()
	})
	if len(found) != len(tricks)+1 || len(passing) != 1 {
		t.Errorf("of %q, these do not fail: %q", found, passing)
	}
}

func testLosses(t *testing.T, h *home, prefix string) {
	url := prefix + "/one"
	h.fill(1, 1)
	h.mustPush(url)
	h.attach(strings.NewReader("a file"))
	h.mustPush(url)

	stored := h.objectsAt(url)
	check(t, h.bucket(url).remove(manifestKey))
	if _, err := h.push(url); !errors.Is(err, fault.ErrDamaged) || len(h.objectsAt(url)) != len(stored)-1 {
		t.Errorf("with the manifest lost, the push returned %v, or changed the bucket", err)
	}
	h.overwrite(url, manifestKey, stored[manifestKey])
	h.mustPush(url)
	for key := range stored {
		if strings.Contains(key, "/objects/") {
			check(t, h.bucket(url).remove(key))
		}
	}
	if report, err := NewReader(t.Context(), h.options).Verify(url, h.trust()); err != nil || report.OK() || !strings.Contains(report.AllFindings()[0].Hint, "push again") {
		t.Errorf("with a blob lost, the verdict is %+v, %v", report, err)
	}
	if sent := h.mustPush(url).Blobs; sent != 1 {
		t.Errorf("with a blob lost, the push sent %d", sent)
	}
	h.tipAt(url)
	for key := range h.objectsAt(url) {
		if strings.Contains(key, "/packs/a/") && strings.Contains(key, ".idx.") {
			check(t, h.bucket(url).remove(key))
		}
	}
	if _, err := h.push(url); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("with an index lost, the push returned %v", err)
	}
}

func testLargeBlob(t *testing.T, h *home, url string) {
	blob := h.attach(io.LimitReader(rand.Reader, partSize+1<<20))
	h.mustPush(url)
	check(t, newSession(t.Context(), h.options).readS3(h.bucket(url), func(s *store.Store) error {
		file, _, err := objects.OpenBlob(s.Files().FS, blob.ID)
		if err == nil {
			defer file.Close()
			_, err = io.Copy(io.Discard, file) // which checks the hash
		}
		return err
	}))
}

func testLongListing(t *testing.T, h *home, url string) {
	const count = 1001 // one more than a page
	b := h.bucket(url)
	check(t, inParallel(count, func(i int) error { return b.putBytes(fmt.Sprint(i), nil, nil) }))
	if keys, err := b.list("", true); err != nil || len(keys) != count {
		t.Errorf("%d keys were listed: %v", len(keys), err)
	}
}

func testBusyServer(t *testing.T, h *home, url string) {
	h.fill(1, 1)
	var gets, writes atomic.Int64
	h.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch {
		case r.Method == http.MethodGet && gets.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case isManifestWrite(r) && writes.Add(1) == 1: // done, but the answer is lost, so the retry is refused
			server.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
		default:
			server.ServeHTTP(w, r)
		}
	}).mustPush(url + "/one")
	report, err := NewReader(t.Context(), h.options).Verify(url+"/one", h.trust())
	if check(t, err); !report.OK() || writes.Load() != 2 {
		t.Errorf("after %d writes of the manifest, the verdict is %+v", writes.Load(), report)
	}
}

// testOutsideEvidence adds a cosignature and a timestamp to a checkpoint that the copies already hold.
func testOutsideEvidence(t *testing.T, h *home, url string) {
	authority, roots := anchortest.StartAuthority(t)
	h.fill(1, 1)
	a, err := enginetest.Checkpoint(h.Store)
	check(t, err)
	h.mustPush(url)
	sources := map[string]string{url: t.TempDir(), web(t, h.Dir(), plainly): t.TempDir()}
	for source, dir := range sources {
		_, err := h.clone(source, dir)
		check(t, err)
	}
	key := keys.Generate()
	witness, err := checkpoint.ParseWitnessKey(checkpoint.WitnessKeyOf("witness.test", key.Public()))
	check(t, err)
	cosignature, err := a.Checkpoint.With(a.Checkpoint.Cosign("witness.test", key, time.Now())).CosignedBy(witness)
	check(t, err)
	check(t, a.AddCosignature(*cosignature))
	_, err = anchor.Timestamp(t.Context(), (*repo.Repo)(h.Store), anchor.TimestampOptions{URL: authority.URL, Roots: roots})
	check(t, err)
	h.mustPush(url)
	for source, dir := range sources {
		result, err := Fetch(t.Context(), h.open(dir), "", h.options)
		check(t, err)
		h.mustMatch(dir)
		held := 0
		for a, err := range h.open(dir).Reader().Anchors() {
			check(t, err)
			held += len(a.Cosignatures) + len(a.Tokens)
		}
		if result.Anchors != 2 || held != 2 {
			t.Errorf("from %s the fetch took %d files, and the mirror holds %d", source, result.Anchors, held)
		}
	}
}

// TestAmazonURL has the answers of the AWS SDK's endpoint resolver. It sends nothing.
func TestAmazonURL(t *testing.T) {
	for place, want := range map[[2]string]string{
		{"trails", "us-east-1"}:         "https://trails.s3.us-east-1.amazonaws.com",
		{"trails", "us-gov-west-1"}:     "https://trails.s3.us-gov-west-1.amazonaws.com",
		{"trails", "cn-north-1"}:        "https://trails.s3.cn-north-1.amazonaws.com.cn",
		{"trails.example", "eu-west-1"}: "https://s3.eu-west-1.amazonaws.com/trails.example",
		{"Old_Trails", "us-east-1"}:     "https://s3.us-east-1.amazonaws.com/Old_Trails",
	} {
		if got := amazonURL(place[0], place[1]); got != want {
			t.Errorf("%s is at %s, want %s", place, got, want)
		}
	}
}

func testRolls(t *testing.T, h *home, url string) {
	l := enginetest.OpenMarked(t, enginetest.NewRig(t).FS, t.TempDir(), false)
	// Only the first has a timestamp, so it must stay loose.
	authority, roots := anchortest.StartAuthority(t)
	l.Add("s", "first")
	_, err := anchor.Timestamp(t.Context(), (*repo.Repo)(l.Store), anchor.TimestampOptions{URL: authority.URL, Roots: roots})
	check(t, err)
	for _, more := range []int{2, verify.RollSize + 40} {
		l.AddCheckpoints("s", more)
		_, err = Push(t.Context(), l.Store, url, h.options)
		check(t, err)
	}
	dir := filepath.Join(t.TempDir(), "clone")
	_, err = Clone(t.Context(), url, dir, nil, h.options)
	check(t, err)
	copied := h.open(dir)
	want, err1 := l.Reader().ListAnchors()
	got, err2 := copied.Reader().ListAnchors()
	report, err3 := copied.Verify(t.Context(), verify.Options{})
	check(t, errors.Join(err1, err2, err3))
	if !reflect.DeepEqual(got, want) || len(got.Rolls) != 1 || report.Shards[0].Timestamped.Entries != 1 {
		t.Errorf("%d rolls and %d loose, not %d; %+v", len(got.Rolls), len(got.Loose), len(want.Loose), report.Shards[0])
	}
	if kept, err := copied.Reader().NewestEvidence(1 << 20); err != nil || len(kept) != 2 || len(kept[1].Tokens) != 1 {
		t.Errorf("a bundle would hold %d checkpoints (%v)", len(kept), err)
	}
}
