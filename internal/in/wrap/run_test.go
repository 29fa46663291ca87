//go:build unix

package wrap

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestSignalsReachTheProgram(t *testing.T) {
	// cat holds the output open after the shell has gone, until the test ends.
	const script = `exec 3<&0; trap 'echo noted' USR1; trap 'echo leaving; exit 9' TERM; cat <&3 & echo ready; while :; do sleep 0.01; done`
	cmd := exec.Command(testenv.Binary(t), "run", "--", "sh", "-c", script)
	trail := recordtest.New(t)
	_, err := cmd.StdinPipe()
	storetest.Check(t, err)
	stdout, err := cmd.StdoutPipe()
	storetest.Check(t, err)
	storetest.Check(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	for _, s := range []os.Signal{syscall.SIGUSR1, syscall.SIGTERM} {
		lines.Scan()
		storetest.Check(t, cmd.Process.Signal(s))
	}
	lines.Scan()
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 9 {
		t.Errorf("%v, want code 9", cmd.ProcessState)
	}
	if result := trail.Expect("intent sh", "cancelled<0")[1].Content; !strings.Contains(string(result), `"stdout":"ready\nnoted\nleaving\n"`) {
		t.Errorf("recorded %s", result)
	}
}

func TestDeniedProgramDoesNotRun(t *testing.T) {
	trail := recordtest.New(t)
	file := filepath.Join(t.TempDir(), "kept")
	storetest.Check(t, os.WriteFile(file, nil, 0o600))
	code, err := Run(trail.Recorder(record.Options{Gate: recordtest.ByName}), Job{Argv: []string{"/bin/rm", file}})
	if _, gone := os.Stat(file); gone != nil || code != ExitOwn || err == nil || !strings.Contains(err.Error(), "no removing") {
		t.Errorf("code %d, %v; the file: %v", code, err, gone)
	}
	trail.Expect("intent rm", "denied<0")
}

func TestOutputThatIsLostFailsTheRun(t *testing.T) {
	trail := recordtest.New(t)
	unwritable, err := os.Open(os.DevNull)
	storetest.Check(t, err)
	t.Cleanup(func() { storetest.Check(t, unwritable.Close()) })
	code, err := Run(trail.Recorder(record.Options{}), Job{Argv: []string{"echo", "backup"}, Stdin: unwritable, Stdout: unwritable, Stderr: unwritable})
	if code != ExitOwn || err == nil {
		t.Errorf("code %d, %v", code, err)
	}
	trail.Expect("intent echo", "protocol_error<0")
}
