package collector_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// process starts the real dsm in place of the rig's own server, and returns its URL.
func process(t *testing.T, binary string, args ...string) (*exec.Cmd, string) {
	cmd := exec.CommandContext(t.Context(), binary, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	cmd.Stderr = new(strings.Builder)
	out, err := cmd.StdoutPipe()
	storetest.Check(t, err)
	storetest.Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, _ := bufio.NewReader(out).ReadString('\n')
	url, listens := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !listens {
		t.Fatal(cmd.Wait(), cmd.Stderr)
	}
	return cmd, url
}

// post returns "" unless all of a 200 came.
func post(t *testing.T, url, token, body string) string {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	if text, err := io.ReadAll(response.Body); err == nil && response.StatusCode == http.StatusOK {
		return string(text)
	}
	return ""
}

func TestKilledUnderLoadItKeepsEachEntryOnce(t *testing.T) {
	binary, dsm, r := testenv.Binary(t), cli(t), start(t, collector.Options{})
	tokens := []string{r.Token, r.AddToken("second"), r.AddToken("third")}
	r.Stop()
	var url atomic.Value
	var answered atomic.Int64
	var done atomic.Bool
	var acknowledged sync.Map // the ID for each content, and "" for each span
	var clients sync.WaitGroup
	url.Store("")
	for client := range 9 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			for n := 1; !done.Load(); n++ {
				path, body, keys := "/v1/batch", "", []string{}
				if id := client<<24 + n; random.IntN(4) == 0 {
					path, body, keys = "/v1/traces", span(id, fmt.Sprint(id)), []string{fmt.Sprintf(`{"action":"refund","args":"%d"}`, id)}
				} else {
					for i := range 1 + random.IntN(1+300*random.IntN(2)*random.IntN(2)) {
						key := fmt.Sprint(id, "-", i)
						body, keys = body+keyed(key)+"\n", append(keys, `"event `+key+`"`)
					}
				}
				answer := ""
				for answer == "" && t.Context().Err() == nil {
					if answer = post(t, url.Load().(string)+path, tokens[client%len(tokens)], body); answer == "" {
						time.Sleep(5 * time.Millisecond)
					} else if answered.Add(1); random.IntN(5) == 0 {
						answer = "" // as if the reply were lost
					}
				}
				for i, reply := range repliesIn(t, answer) {
					acknowledged.Store(keys[i], reply.ID)
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(2, 0))
	var server *exec.Cmd
	for round := range 20 {
		if server != nil {
			storetest.Check(t, server.Process.Kill())
			_ = server.Wait()
		}
		var address string
		server, address = process(t, binary, "--checkpoint-every", "30ms")
		url.Store(address)
		if round%7 == 6 {
			dsm("gc")
		}
		enough := answered.Load() + random.Int64N(40)
		eventually(t, "requests are answered", func() bool { return answered.Load() >= enough })
	}
	done.Store(true)
	clients.Wait()
	storetest.Check(t, server.Process.Signal(syscall.SIGTERM))
	if err := server.Wait(); err != nil {
		t.Fatal(err, server.Stderr)
	}
	records := r.Records()
	for i, e := range records {
		if e.Type == shape.TypeResult {
			continue
		}
		id, known := acknowledged.LoadAndDelete(string(e.Content))
		if e.Type == shape.TypeIntent && known && (i+1 == len(records) || shape.Closed(records[i+1]) != e.ID) {
			t.Fatalf("the intent at %d has no result", i)
		} else if !known || e.Type != shape.TypeIntent && id != e.ID.String() {
			t.Fatalf("entry %d, %s, is there twice or was acknowledged as %q", i, e.Content, id)
		}
	}
	acknowledged.Range(func(content, _ any) bool {
		t.Errorf("%s was acknowledged, and is lost", content)
		return false
	})
	mirror := filepath.Join(t.TempDir(), "mirror")
	dsm("clone", r.Dir(), mirror, "--key", dsm("key", "show"))
	t.Logf("%d entries from %d answers", len(records), answered.Load())
}

func TestAStopFinishesTheRequestsUnderWay(t *testing.T) {
	binary, r := testenv.Binary(t), start(t, collector.Options{})
	r.Stop()
	var server *exec.Cmd
	server, r.URL = process(t, binary)
	slow := r.hold(r.Token, len(hello))
	storetest.Check(t, server.Process.Signal(syscall.SIGTERM))
	eventually(t, "it takes no more", func() bool {
		return post(t, r.URL+"/v1/batch", r.Token, "") == "" && post(t, r.URL+"/v1/batch", r.Token, "{") == ""
	})
	if status, err := slow.finish(hello), server.Wait(); status != http.StatusOK || err != nil {
		t.Fatal(status, err)
	}
	r.expect("bot event")
	var said []string
	for line := range strings.Lines(fmt.Sprint(server.Stderr)) {
		said = append(said, jsonx.Text([]byte(line), "msg"))
	}
	if strings.Join(said, " ") != "serving stopping stopped" {
		t.Error(server.Stderr)
	}
}

// A limit on the size of files fails a write part of the way through, as a full disk does.
func TestAFullDiskIsA503UntilThereIsRoom(t *testing.T) {
	binary, r := testenv.Binary(t), start(t, collector.Options{})
	r.Stop()
	var server *exec.Cmd
	server, r.URL = process(t, binary)
	r.must(r.Token, "%s", keyed(0))
	pack, err := os.Stat(filepath.Join(r.Dir(), "packs", "sessions", "open.pack"))
	storetest.Check(t, err)
	var room unix.Rlimit
	storetest.Check(t, unix.Prlimit(server.Process.Pid, unix.RLIMIT_FSIZE, nil, &room))
	for _, size := range []int64{pack.Size() + 100, 40} { // the second fails the window's file
		storetest.Check(t, unix.Prlimit(server.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size), Max: room.Max}, nil))
		for range 3 {
			if got := r.Batch(r.Token, keyed(1), keyed(2)); got.Status != http.StatusServiceUnavailable || got.Header.Get("Retry-After") == "" || strings.Contains(got.Body, `"id"`) {
				t.Fatal(got)
			}
		}
	}
	if got := r.Do("GET", "/healthz", "", nil); got.Status != http.StatusServiceUnavailable {
		t.Error(got)
	}
	storetest.Check(t, unix.Prlimit(server.Process.Pid, unix.RLIMIT_FSIZE, &room, nil))
	r.send(r.Token, keyed(0), keyed(1), keyed(2))
	r.expect("bot event", "bot event", "bot event")
}
