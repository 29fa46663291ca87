package room_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const bodySize = 56 << 20

// writeBody streams it, since a child's peak memory counts its parent's too.
func writeBody(name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	out, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	filler := strings.Repeat("said and said again, ", 20)
	for size, start := 0, `["`; size < bodySize; start = `", "` {
		n, _ := fmt.Fprintf(out, `%s%x%x%x%x\n%s`, start, random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64(), filler)
		size += n
	}
	_, _ = out.WriteString(`"]`)
	return errors.Join(out.Flush(), file.Close())
}

func TestALargeBodyTakesAtMostThreeTimesItsSize(t *testing.T) {
	dsm, dir := testenv.Binary(t), t.TempDir()
	body := filepath.Join(dir, "body.json")
	if err := writeBody(body); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		args string
		// With before or after, stdin is the body between them.
		before, after string
		printsBody    bool
	}{
		{args: "init"},
		{args: "append whole -", after: "\n"},
		{args: "append text -", before: "not JSON "},
		{args: "append line --stdin", after: "\n"},
		{args: "append request --batch", before: `{"content":`, after: "}\n"},
		{args: "show text", printsBody: true},
		{args: "show line --json", printsBody: true},
		{args: "log request --json", printsBody: true},
	} {
		cmd := exec.CommandContext(t.Context(), dsm, strings.Fields(step.args)...)
		var printed counter
		cmd.Dir, cmd.Stdout, cmd.Env = dir, &printed, append(os.Environ(), "DSM_DATA_DIR="+filepath.Join(dir, ".dsm"))
		file, err := os.Open(body)
		if step.before+step.after != "" {
			cmd.Stdin = io.MultiReader(strings.NewReader(step.before), file, strings.NewReader(step.after))
		}
		if err == nil {
			err = errors.Join(cmd.Run(), file.Close())
		}
		if err != nil || step.printsBody && printed < bodySize*99/100 {
			t.Fatalf("dsm %s printed %d bytes: %v", step.args, printed, err)
		}
		if peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10; peak > 3*bodySize {
			t.Errorf("dsm %s took %.2f times the body's size", step.args, float64(peak)/bodySize)
		}
	}
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
