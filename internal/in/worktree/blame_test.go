package worktree_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func function(name string) string {
	return fmt.Sprintf("func %s() error {\n\tif err := check(); err != nil {\n\t\treturn err\n\t}\n\treturn nil\n}\n\n", name)
}

func numbered(word string, n int) (text string) {
	for i := range n {
		text += fmt.Sprintln(word, i)
	}
	return text
}

func TestAFormatterTakesNoLineAway(t *testing.T) {
	r := newRig(t, "")
	r.write("f", numbered("agent", 10))
	r.sh(`sed -i '3,5s/^/    /; s/$/\r/' f`)
	r.expectAuthors("f", "ssssssssss")
}

func TestAConflictResolvedByKeepingBoth(t *testing.T) {
	for _, place := range []struct{ line, want string }{{"base 2\n", "...  ssssss..."}, {"base 5\n", "......  ssssss"}} {
		r := newRig(t, "seq -f 'base %g' 0 5 >f")
		r.sh("git switch -qc topic")
		r.edit("f", place.line, place.line+numbered("agent", 6))
		r.sh("git commit -qam agent; git switch -q main")
		r.save("f", strings.Replace(r.read("f"), place.line, place.line+numbered("person", 2), 1))
		r.sh(`git commit -qam person; git switch -q topic; ! git rebase main
			sed -i '/^[<=>]\{7\}/d' f; git add f; GIT_EDITOR=true git rebase --continue`)
		r.expectAuthors("f", strings.ReplaceAll(place.want, " ", "."))
	}
}

func TestLinesThatReadTheSameKeepTheirOwnAuthors(t *testing.T) {
	r := newRig(t, "")
	r.save("f", function("first")+function("last"))
	r.edit("f", "func last", function("added")+"func last")
	r.expectAuthors("f", ".......sssssss.......")
	r.save("f", function("top")+r.read("f")+function("end"))
	r.expectAuthors("f", "..............sssssss..............")
	r.save("f", strings.Replace(r.read("f"), function("added"), "", 1))
	r.expectAuthors("f", strings.Repeat(".", 28))

	r.save("h", function("only")+"var a\nvar b\n")
	r.edit("h", "var a", function("clone")+"var a")
	r.save("h", function("only")+"var a\nvar b\n")
	r.expectAuthors("h", ".........")

	r.save("g", function("model"))
	r.run("printf '" + function("clone") + "' >>g")
	r.expectAuthors("g", ".......sssssss")
	r.save("g", function("model"))
	r.expectAuthors("g", ".......")
}

func TestMovingOrIndentingIsNotWriting(t *testing.T) {
	r := newRig(t, "")
	r.save("f", numbered("person", 3)+"}\n"+numbered("middle", 9))
	r.edit("f", "middle 8\n", "middle 8\nown\n")
	r.session = "t"
	r.write("f", "if wrapped {\n"+numbered("\tmiddle", 9)+"\town\n"+numbered("person", 3)+"}\n")
	r.expectAuthors("f", "t.........s....")
}

func TestBlameFollowsRenames(t *testing.T) {
	r := newRig(t, "seq -f 'person %g' 8 >old.go; seq -f 'person %g' 3 >unlike.go")
	r.edit("old.go", "person 2\n", "person 2\nagent\n")
	r.run("git mv old.go mid.go")
	r.expectAuthors("mid.go", "..s......")
	r.write("new.go", numbered("fresh", 4))
	r.sh("git add -A; git commit -qm work; mv mid.go last.go; mv new.go newer.txt; echo person | tee -a last.go >>newer.txt")
	r.expectAuthors("last.go", "..s.......")
	r.expectAuthors("newer.txt", "ssss.")
	_, err := upkeep.GC(t.Context(), r.Store, nil) // from here on, the index answers
	storetest.Check(t, err)
	r.sh("git add -A; git commit -qm moved; sed -i 2aagent unlike.go")
	r.expectAuthors("last.go", "..s.......")
	r.expectAuthors("unlike.go", "....")
}

func TestAFileThatWasCopiedFromIsNoHeir(t *testing.T) {
	r := newRig(t, "seq -f 'person %g' 8 >model; export GIT_COMMITTER_DATE=2020-01-01T00:00:00")
	r.write("twin", r.read("model")+"agent\n")
	r.sh("rm twin")
	r.expectAuthors("model", "........")
}

func TestBlameNamesThePromptAndTheModel(t *testing.T) {
	r := newRig(t, "")
	r.event("UserPromptSubmit", object{"prompt": "First."})
	r.write("f", "one\n")
	r.event("UserPromptSubmit", object{"prompt": "Second."})
	asked := time.Now()
	input := object{"tool_name": "Bash", "tool_input": object{"command": "echo two >>f"}, "tool_use_id": "x", "model": nil}
	r.event("PreToolUse", input)
	r.sh("echo two >>f")
	r.event("PostToolUse", input)
	reply := record.Labels{SessionID: "s", Metadata: fmt.Appendf(nil, `{"asked_at":%q}`, asked.Format(time.RFC3339Nano))}
	storetest.Check(t, r.recorder.Event(shape.TypeModelCall, reply, shape.ModelCall{Model: "told"}.Content()))
	r.event("UserPromptSubmit", object{"prompt": "Third."})
	got := ""
	for _, line := range r.blame("f") {
		got += fmt.Sprintln(line.Author.Source, line.Author.Model, line.Author.Prompt)
	}
	if got != "claude m-s First.\nclaude told Second.\n" {
		t.Error(got)
	}
}

func TestUndoingKeepsWhatAPersonDidInBetween(t *testing.T) {
	r := newRig(t, "seq -f 'base %g' 12 >f")
	r.edit("f", "base 2\n", "agent 2\n")
	r.write("new", numbered("agent", 3))
	r.sh("sed -i '1i top\n3s/base/person/' f; echo person >>new")
	r.edit("f", "base 11\n", "agent 11\n")
	r.edit("new", "agent 0", "agent zero")
	text, lacks := r.patch()
	r.apply(text, "-R")
	if got := r.sh("git diff -U0 | grep '^[-+][a-z]'; cat new"); got != "+top\n-base 3\n+person 3\nperson\n" || len(lacks) > 0 {
		t.Errorf("lacking %q, undoing leaves\n%s", lacks, got)
	}
}

func TestAwayFromTheFileThePatchHasAStepForEachStretch(t *testing.T) {
	r := newRig(t, "seq -f 'base %g' 30 >f")
	r.edit("f", "base 2\n", "agent 2\n")
	r.sh("sed -i '15a person' f")
	r.edit("f", "base 29\n", "agent 29\n")
	r.sh("git checkout -q f")
	text, _ := r.patch()
	if r.apply(text); r.sh("grep -c agent f") != "2\n" {
		t.Errorf("the patch is\n%s", text)
	}
	r.apply(text, "-R")
	r.sh("git diff --exit-code")
}
