package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestPanicInTheHookBlocksOnlyWhenAsked(t *testing.T) {
	for _, c := range []struct {
		flag, event, stdout string
		code                int
	}{
		{"--no-redact", "PreToolUse", "", 1},
		{"--no-redact", "BeforeTool", "{}\n", 1},
		{"--no-redact", "preToolUse", `{"permission":"allow"}` + "\n", 0},
		{"--strict", "PreToolUse", "", 2},
		{"--strict", "Stop", "", 1},
	} {
		dir := t.TempDir()
		file := func(name, content string) *os.File {
			storetest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
			f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR, 0)
			storetest.Check(t, err)
			t.Cleanup(func() { _ = f.Close() })
			return f
		}
		e := &cli.Env{Stdin: file("in", `{"hook_event_name":"`+c.event+`"}`), Stdout: file("out", ""), Stderr: file("err", "")}
		code := new(hookRecordCmd).Exit(e, []string{"hook", c.flag}, cli.Recovering(func() error { panic("a fault of ours") }))
		if stdout, err := os.ReadFile(e.Stdout.Name()); err != nil || string(stdout) != c.stdout || code != c.code {
			t.Errorf("%s %s: exit %d and %q, %v", c.flag, c.event, code, stdout, err)
		}
	}
}
