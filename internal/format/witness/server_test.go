package witness

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const origin = "example.com/log"

var logKey, ownKey = keys.FromSeed([32]byte{1}), keys.FromSeed([32]byte{2})

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ask returns the request that takes a history, of a letter for each entry, from a size.
func ask(history string, old uint64) request {
	tree := merkle.NewIndex(0, nil, nil)
	for _, letter := range []byte(history) {
		tree.Add(objects.Sum([]byte{letter}))
	}
	root, _ := tree.Root(tree.Size())
	proof, _ := tree.Consistency(min(old, tree.Size()), tree.Size())
	return request{old, proof, checkpoint.Sign(origin, tree.Size(), root, logKey)}
}

func serverOn(fs *crashfs.FS) *server {
	return &server{State: &State{fs, "w", ownKey}, notify: func(string) {}}
}

// afterABC returns a witness that has cosigned the history "abc".
func afterABC(t testing.TB) (*server, *crashfs.FS) {
	fs := crashfs.New()
	s := serverOn(fs)
	check(t, errors.Join(disk.MakeDir(fs, disk.TempDir), s.Add(checkpoint.LogKey{Origin: origin, Public: logKey.Public()})))
	if got := s.add(ask("abc", 0).encode()); got.status != http.StatusOK {
		t.Fatal(got)
	}
	return s, fs
}

func TestAnswers(t *testing.T) {
	signedBy := func(origin string, key *keys.Private) []byte {
		return request{checkpoint: checkpoint.Sign(origin, 4, objects.ID{}, key)}.encode()
	}
	noProof := ask("abcd", 3)
	noProof.proof = nil
	for name, c := range map[string]struct {
		body   []byte
		status int
	}{
		"an extension":    {ask("abcde", 3).encode(), 200},
		"the same again":  {ask("abc", 3).encode(), 200},
		"a stale size":    {ask("abcde", 0).encode(), 409},
		"a rollback":      {ask("ab", 2).encode(), 409},
		"old above size":  {ask("ab", 3).encode(), 400},
		"a fork":          {ask("abx", 3).encode(), 422},
		"a longer fork":   {ask("abxy", 3).encode(), 422},
		"no proof":        {noProof.encode(), 422},
		"another origin":  {signedBy("example.com/other", logKey), 404},
		"another key":     {signedBy(origin, ownKey), 403},
		"not a request":   {[]byte("hello"), 400},
		"too many hashes": {request{3, make(merkle.Proof, 64), noProof.checkpoint}.encode(), 400},
		"too large":       {make([]byte, maxNote+1), 413},
	} {
		s, _ := afterABC(t)
		answer := httptest.NewRecorder()
		s.handler().ServeHTTP(answer, httptest.NewRequest(http.MethodPost, addPath, bytes.NewReader(c.body)))
		if answer.Code != c.status || c.status == 409 && (answer.Body.String() != "3\n" || answer.Header().Get("Content-Type") != "text/x.tlog.size") {
			t.Errorf("%s: %d %q, want %d", name, answer.Code, answer.Body, c.status)
		}
		if got := s.add(ask("abcz", 3).encode()); c.status != 200 && got.status != 200 {
			t.Errorf("%s changed the state: %v", name, got)
		}
	}
}

func TestTheLastCheckpointCanBeFetched(t *testing.T) {
	s, _ := afterABC(t)
	for digest, want := range map[string]string{path.Base(logDir(origin)): ask("abc", 0).checkpoint.Text, "%2E%2E": "no checkpoint"} {
		answer := httptest.NewRecorder()
		s.handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/"+digest+"/checkpoint", nil))
		if !strings.HasPrefix(answer.Body.String(), want) {
			t.Errorf("%s: %q", digest, answer.Body)
		}
	}
}

func TestOfRacingForksOneIsCosigned(t *testing.T) {
	s, _ := afterABC(t)
	var cosigned atomic.Int32
	var group sync.WaitGroup
	for _, letter := range "defghijk" {
		group.Go(func() {
			if s.add(ask("abc"+string(letter), 3).encode()).status == http.StatusOK {
				cosigned.Add(1)
			}
		})
	}
	if group.Wait(); cosigned.Load() != 1 {
		t.Errorf("%d were cosigned", cosigned.Load())
	}
}

func TestWhatWasCosignedSurvivesACrash(t *testing.T) {
	_, start := afterABC(t)
	crashfs.Sweep[struct{}]{
		Start: start,
		Run: func(fs *crashfs.FS) (_ struct{}, err error) {
			if got := serverOn(fs).add(ask("abcd", 3).encode()); got.status != http.StatusOK {
				err = errors.New(got.body)
			}
			return struct{}{}, err
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
			got := serverOn(fs).add(ask("abcx", 0).encode())
			if got.status != http.StatusConflict || got.body != "4\n" && (outcome.Err == nil || got.body != "3\n") {
				t.Fatalf("after %v: %v", outcome.Err, got)
			}
		},
	}.Test(t)
}

func TestADamagedStateCosignsNothing(t *testing.T) {
	for _, change := range [][2]string{{"\n3\n", "\n0\n"}, {"\n\n", ""}} {
		s, fs := afterABC(t)
		name := path.Join(logDir(origin), checkpointFile)
		check(t, disk.WriteFile(fs, name, bytes.Replace(fs.Files()[name], []byte(change[0]), []byte(change[1]), 1)))
		if got := s.add(ask("xyz", 0).encode()); got.status != http.StatusInternalServerError {
			t.Error(got)
		}
	}
}

func TestOneServerRunsOnAState(t *testing.T) {
	t.Parallel()
	state, err := Init(t.TempDir(), "w")
	check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	check(t, state.Serve(ctx, "127.0.0.1:0", func(net.Addr) {
		if err := state.Serve(ctx, "127.0.0.1:0", func(net.Addr) { stop() }, nil); err == nil {
			t.Error("a second one ran")
		}
		stop()
	}, nil))
}

func TestTheClientReadsOtherWitnessesRefusals(t *testing.T) {
	key, err := checkpoint.ParseWitnessKey(checkpoint.WitnessKeyOf("w", ownKey.Public()))
	check(t, err)
	c := ask("abc", 0).checkpoint
	for name, test := range map[string]struct {
		replies []reply
		want    error
	}{
		"another root, in version 1.0.0": {[]reply{{409, "3\n"}, {409, ""}}, ErrFork},
		"the same, giving the size":      {[]reply{{409, "3\n"}, {409, "3\n"}}, ErrFork},
		"a longer history":               {[]reply{{409, "9\n"}}, ErrRollback},
		"a size that keeps changing":     {[]reply{{409, "1\n"}, {409, "2\n"}, {409, "1\n"}, {409, "2\n"}}, nil},
		"a proxy's own conflict":         {[]reply{{409, "<html>"}}, nil},
		"a signature that is not valid":  {[]reply{{200, checkpoint.Line(ask("abx", 0).checkpoint.Cosign("w", ownKey, time.Now()))}}, nil},
	} {
		var calls atomic.Int32
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { test.replies[calls.Add(1)-1].send(w) }))
		_, err := Ask(t.Context(), checkpoint.Witness{Key: key, URL: web.URL}, c, func(uint64) (merkle.Proof, error) { return nil, nil }, 0)
		web.Close()
		if accused := errors.Is(err, ErrFork) || errors.Is(err, ErrRollback); err == nil || accused != (test.want != nil) || accused && !errors.Is(err, test.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(ask("abcde", 3).encode())
	_, start := afterABC(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		if got := serverOn(start.Clone()).add(body); got.status == http.StatusOK && !bytes.Contains(body, []byte(ask("abcde", 3).checkpoint.Text)) {
			t.Errorf("cosigned %q", body)
		}
	})
}

// Anyone can fetch the last checkpoint and send it back with more lines.
func TestOnlyTheSignatureThatWasCheckedIsKept(t *testing.T) {
	s, _ := afterABC(t)
	padded := ask("abc", 3)
	for n := range byte(99) {
		stranger := checkpoint.Sign(origin, 3, objects.ID{}, keys.FromSeed([32]byte{n, 1}))
		padded.checkpoint = padded.checkpoint.With(stranger.Signatures[0])
	}
	if got := s.add(padded.encode()); got.status != http.StatusOK {
		t.Fatal(got)
	}
	if got := s.last(path.Base(logDir(origin))); strings.Count(got.body, "—") != 2 {
		t.Errorf("the last checkpoint: %v", got)
	}
	if got := s.add(ask("abcd", 3).encode()); got.status != http.StatusOK {
		t.Errorf("the next checkpoint: %v", got)
	}
}

func TestASpoiledLineOfAKnownKeyIsRefused(t *testing.T) {
	good := ask("abcd", 3)
	spoiled := checkpoint.Line(ask("abcx", 3).checkpoint.Signatures[0])
	first := bytes.Replace(good.encode(), []byte("— "), []byte(spoiled+"— "), 1)
	for _, body := range [][]byte{append(good.encode(), spoiled...), first} {
		if s, _ := afterABC(t); s.add(body).status != http.StatusForbidden {
			t.Errorf("took %s", body)
		}
	}
}

func TestALogThatSignsWithMLDSA(t *testing.T) {
	private, vkey, err := formats.GenerateMLDSAKey(origin)
	check(t, err)
	signer, err := formats.NewMLDSASigner(private)
	check(t, err)
	key, err := checkpoint.ParseLogKey(vkey)
	check(t, err)
	s, _ := afterABC(t)
	send := func(history string, old uint64, signedText, extension string) int {
		r := ask(history, old)
		signed, err := note.Sign(&note.Note{Text: ask(signedText, 0).checkpoint.Text}, signer)
		check(t, err)
		r.checkpoint, err = checkpoint.Parse(append([]byte(r.checkpoint.Text+extension), signed[bytes.Index(signed, []byte("\n\n"))+1:]...))
		check(t, err)
		return s.add(r.encode()).status
	}
	got := []int{send("abcd", 3, "abcd", "")}
	check(t, s.Add(key))
	got = append(got, send("abcd", 3, "abcx", ""), send("abcd", 3, "abcd", "unsigned\n"), send("abcd", 3, "abcd", ""), send("abcde", 4, "abcde", ""))
	check(t, s.Remove(key))
	if got = append(got, send("abcde", 5, "abcde", "")); !slices.Equal(got, []int{403, 403, 403, 200, 200, 403}) {
		t.Errorf("the answers are %v", got)
	}
}
