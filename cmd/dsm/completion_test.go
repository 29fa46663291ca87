//go:build unix

package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/cli/completion"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestCandidates(t *testing.T) {
	model := commandModel(t)
	shards := func(dataDir string) []string { return []string{"billing" + dataDir, "notes"} }
	for line, want := range map[string]string{
		"rev-":                       "rev-list rev-parse",
		"help rev-l":                 "rev-list",
		"key r":                      "revoke rotate",
		"log --onel":                 "--oneline",
		"log --data":                 "--data-dir",
		"log -n 5 ":                  "billing notes",
		"log notes ":                 "",
		"show notes b":               "billing",
		"verify --shard b":           "billing",
		"verify --quiet --shard = b": "billing",
		"--data-dir=/x log b":        "billing/x",
		"log --data-dir /x b":        "billing/x",
		"completion ":                "bash fish zsh",
		"import ":                    "",
		"append -- --ty":             "",
	} {
		got := completion.Candidates(model, strings.Split(line, " "), shards)
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestShellsComplete(t *testing.T) {
	for name, script := range map[string]string{
		"bash": `source <(dsm completion bash); COMP_WORDS=(dsm log '') COMP_CWORD=2; _dsm; echo "${COMPREPLY[@]}"`,
		"fish": `dsm completion fish | source; complete --do-complete 'dsm log '`,
		// Outside its line editor zsh has no compadd.
		"zsh": `compdef() { }; compadd() { print ${(P)2} }; source <(dsm completion zsh); words=(dsm log '') CURRENT=3; _dsm`,
	} {
		t.Run(name, func(t *testing.T) {
			sh := newShell(t)
			sh.run(0, "", "append", "billing", "1")
			cmd := sh.command("-c", script)
			cmd.Path, cmd.Args[0], cmd.Env = testenv.Tool(t, name), name, append(cmd.Env, "HOME="+filepath.Join(sh.dir, "home"))
			if out, err := cmd.CombinedOutput(); err != nil || string(out) != "billing\n" {
				t.Errorf("got %q, %v", out, err)
			}
		})
	}
}
