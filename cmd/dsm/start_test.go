package main

import (
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// Every tool call of an agent pays for each package's initializers, such as a regexp in a variable.
func TestInitializersStayWithinTheirBudget(t *testing.T) {
	t.Parallel()
	const maxBytes, maxAllocations = 600_000, 2500
	cmd := exec.CommandContext(t.Context(), testenv.Binary(t), "version")
	cmd.Env = []string{"GODEBUG=inittrace=1"}
	trace, err := cmd.CombinedOutput()
	storetest.Check(t, err)
	var bytes, allocations int
	for line := range strings.Lines(string(trace)) {
		var b, a int
		_, counts, _ := strings.Cut(line, " ms clock, ")
		_, _ = fmt.Sscanf(counts, "%d bytes, %d allocs", &b, &a) // the version's line has none
		bytes, allocations = bytes+b, allocations+a
	}
	if allocations == 0 || bytes > maxBytes || allocations > maxAllocations {
		t.Errorf("%d bytes in %d allocations, want at most %d in %d:\n%s", bytes, allocations, maxBytes, maxAllocations, trace)
	}
}

func TestTheUsualHookIsReadAsTheParserWould(t *testing.T) {
	for _, line := range []string{
		"", "--agent claude", "--agent=codex --if-present --strict", "--agent gemini --shard=work --as bot --policy --data-dir=/a=b", "--agent install",
	} {
		var want struct {
			DataDir string
			Hook    hookCmd `cmd:""`
		}
		args := strings.Fields("hook " + line)
		_, err := kong.Must(&want).Parse(args)
		storetest.Check(t, err)
		if got, dataDir := usualHook(args); !reflect.DeepEqual(got, &want.Hook.Record) || dataDir != want.DataDir {
			t.Errorf("%q: got %+v in %q, want %+v", line, got, dataDir, want)
		}
	}
	for _, line := range []string{
		"install claude", "--help", "--agent", "--agent=", "--agent --strict", "--agent a --agent b", "--strict=false", "--strict policy.json", "--watch", "--strikt",
	} {
		if got, _ := usualHook(strings.Fields("hook " + line)); got != nil {
			t.Errorf("%q was not left to the parser", line)
		}
	}
}
