package store_test

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// processes runs the dsm binary on one repository.
type processes struct {
	t           *testing.T
	binary, dir string
}

func newProcesses(t *testing.T) processes {
	t.Parallel()
	p := processes{t, testenv.Binary(t), t.TempDir()}
	p.run("init")
	return p
}

func (p processes) command(args ...string) *exec.Cmd {
	cmd := exec.Command(p.binary, args...)
	cmd.Env = append(os.Environ(), "DSM_DATA_DIR="+filepath.Join(p.dir, "data"), "DSM_KEY_DIR="+filepath.Join(p.dir, "keys"))
	return cmd
}

func (p processes) run(args ...string) []string {
	var stderr bytes.Buffer
	cmd := p.command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		p.t.Errorf("dsm %s: %v\n%s%s", args, err, out, &stderr)
	}
	return strings.Fields(string(out))
}

func (p processes) mustHold(acked []string) {
	p.run("fsck")
	stored := p.run("rev-list", "a")
	slices.Sort(stored)
	for _, id := range acked {
		if _, found := slices.BinarySearch(stored, id); !found {
			p.t.Fatalf("the acknowledged entry %s is lost", id)
		}
	}
}

func TestRacingProcessesBesideGCAndReaders(t *testing.T) {
	p := newProcesses(t)
	first := p.run("append", "a", "first")
	acked := make([][]string, 3)
	var wg sync.WaitGroup
	for i := range acked {
		wg.Go(func() {
			for range 25 {
				acked[i] = append(acked[i], p.run("append", "a", "racing")...)
			}
		})
	}
	for _, args := range [][]string{{"gc"}, {"verify"}, {"fsck"}, {"log", "a"}, append([]string{"show"}, first...)} {
		wg.Go(func() {
			for range 20 {
				p.run(args...)
			}
		})
	}
	wg.Wait()
	p.mustHold(slices.Concat(acked...))
	if stored := len(p.run("rev-list", "a")); stored != 76 {
		t.Errorf("%d entries are stored, want 76", stored)
	}
}

func TestKilledWriterLosesNothingAcknowledged(t *testing.T) {
	p := newProcesses(t)
	var acked []string
	for round := range 4 {
		cmd := p.command("append", "a", "--stdin")
		cmd.Stdin = strings.NewReader(strings.Repeat("{\"tool\":\"search\"}\n", 200_000))
		out, err := cmd.StdoutPipe()
		storetest.Check(t, err)
		storetest.Check(t, cmd.Start())
		for lines, n := bufio.NewScanner(out), 0; n <= 700*round && lines.Scan(); n++ {
			acked = append(acked, lines.Text())
		}
		storetest.Check(t, cmd.Process.Kill())
		if cmd.Wait() == nil {
			t.Fatal("the writer ended before it was killed")
		}
		p.mustHold(acked)
	}
	p.mustHold(append(acked, p.run("append", "a", "after")...))
}
