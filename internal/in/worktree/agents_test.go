package worktree_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	kit "github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestRealAgents(t *testing.T) {
	for _, a := range kit.All {
		t.Run(a.Name, func(t *testing.T) {
			t.Parallel()
			p := kit.NewProject(t)
			p.WriteFile("dos.txt", "one\r\n\ttwo\r\nthree\r\n")
			p.WriteFile("old.txt", "kept\nalso kept\nand this\nchanged\n")
			p.Sh("echo '*.local' >.gitignore; dsm init; dsm hook install " + a.Name + "; git add -A; git commit -qm more; git switch -qc work")
			calc, dos := p.Path("calc.py"), p.Path("dos.txt")
			calls := []kit.Call{
				a.Read(calc), a.Edit(calc, "    return a - b", "    return a + b"), a.Edit(calc, "absent", "present"),
				a.Read(dos), a.Edit(dos, "\ttwo", "\t2"),
				a.Write(p.Path("sub/new.txt"), "new\n"), a.Shell("echo secret >notes.local"),
				a.Shell("rm calc.py"), // which a rule forbids
				a.Shell("bash -c 'seq 2' | tee -a calc.py; exit 3"),
			}
			want := "calc.py\ndos.txt\nmoved.txt\nsub/new.txt"
			if a == kit.Codex {
				calls = append(calls, a.Shell("cd sub && apply_patch <<'E'\n*** Begin Patch\n*** Update File: ../old.txt\n*** Move to: ../moved.txt\n@@\n-changed\n+anew\n*** End Patch\nE"))
			} else {
				calls = append(calls, a.Shell("git mv old.txt moved.txt && sed -i s/changed/anew/ moved.txt"))
			}
			p.Run(a, kit.Turn{Prompt: "Mend it.", Replies: kit.Calls(calls...), Forbid: []string{"rm"}})

			if out := p.Try("dsm diff --session last --name-only"); strings.TrimSpace(out.Stdout) != want || out.Stderr != "" {
				t.Fatalf("%+v\n%s", out, p.Sh("dsm log --type file_change --json"))
			}
			p.Sh(`dsm verify; dsm diff --session last >~/patch; git apply -R ~/patch; git add -A; git diff --cached --exit-code; git apply ~/patch
				git add -A; git commit -qm work; git switch -q main; echo '# by hand' | cat - calc.py >~/calc; cp ~/calc calc.py; git commit -qam head
				git switch -q work; git rebase -q main; test -z "$(find ~/.config/dsm/watch -type f -size +0)"`)
			got := ""
			for text := range strings.Lines(p.Sh("dsm blame calc.py --json; dsm blame moved.txt -L 3,4 --json")) {
				var line struct{ Text, Source, Model, Prompt string }
				storetest.Check(t, json.Unmarshal([]byte(text), &line))
				got += fmt.Sprintf("%s|%s|%s|%s\n", line.Text, line.Source, line.Model, line.Prompt)
			}
			by := "|" + a.Name + "|" + map[string]string{"claude": "claude-opus-5-6", "codex": "gpt-5.5", "gemini": "gemini-2.5-pro"}[a.Name] + "|Mend it.\n"
			if got != "# by hand|||\ndef add(a, b):|||\n    return a + b"+by+"1"+by+"2"+by+"and this|||\nanew"+by {
				t.Error(got)
			}
		})
	}
}
