package worktree_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/hook"
	"github.com/dsmlog/dsm/internal/out/blame"
	"github.com/dsmlog/dsm/internal/out/diff"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type object = map[string]any

// rig is a git work tree in which the test plays both a person and an agent with hooks.
type rig struct {
	*recordtest.Trail
	t        *testing.T
	dir      string
	recorder *record.Recorder
	session  string
	calls    int
	// checked counts the changes that expect has seen.
	checked int
}

// newRig commits what a script leaves.
func newRig(t *testing.T, script string) *rig {
	testenv.Tool(t, "git")
	dir, err := filepath.EvalSymlinks(t.TempDir())
	storetest.Check(t, err)
	r := &rig{Trail: recordtest.New(t), t: t, dir: dir, session: "s"}
	t.Setenv("CLAUDE_PROJECT_DIR", dir)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	r.recorder = r.Recorder(record.Options{})
	r.sh(`printf '[user]\nname=test\nemail=test@example.com\n[init]\ndefaultBranch=main\n[gc]\nauto=0\n[maintenance]\nauto=false\n' >~/.gitconfig
		git init -q; ` + script + "\ngit add -A; git commit -q --allow-empty -m start")
	return r
}

// sh is a person's command.
func (r *rig) sh(script string) string {
	r.t.Helper()
	command := exec.Command("bash", "-ec", script)
	command.Dir = r.dir
	out, err := command.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) read(name string) string {
	text, err := os.ReadFile(r.path(name))
	storetest.Check(r.t, err)
	return string(text)
}

func (r *rig) save(name, text string) {
	storetest.Check(r.t, os.MkdirAll(filepath.Dir(r.path(name)), 0o700))
	storetest.Check(r.t, os.WriteFile(r.path(name), []byte(text), 0o600))
}

func (r *rig) event(name string, members object) {
	all := object{"hook_event_name": name, "session_id": r.session, "cwd": r.dir, "model": "m-" + r.session}
	maps.Copy(all, members)
	payload, err := json.Marshal(all)
	storetest.Check(r.t, err)
	if decision := hook.Parse(payload, "claude").Record(r.recorder, ""); !decision.Allows() {
		r.t.Fatal(decision.Message())
	}
}

// begin fires the hook before a call, and returns what fires the one after it.
func (r *rig) begin(tool string, input object) (end func(more ...object)) {
	r.calls++
	members := object{"session_id": r.session, "tool_name": tool, "tool_input": input, "tool_use_id": fmt.Sprint("call-", r.calls)}
	r.event("PreToolUse", members)
	return func(more ...object) {
		members["tool_response"] = object{}
		for _, extra := range more {
			maps.Copy(members, extra)
		}
		r.event("PostToolUse", members)
	}
}

func (r *rig) beginShell(command string) func(...object) {
	return r.begin("Bash", object{"command": command})
}

// run is the agent's command.
func (r *rig) run(command string) {
	r.t.Helper()
	end := r.beginShell(command)
	r.sh(command)
	end()
}

func (r *rig) write(name, text string) {
	end := r.begin("Write", object{"file_path": r.path(name), "content": text})
	r.save(name, text)
	end()
}

func (r *rig) beginEdit(name, old, replacement string) func(...object) {
	end := r.begin("Edit", object{"file_path": r.path(name), "old_string": old, "new_string": replacement})
	return func(...object) {
		r.save(name, strings.Replace(r.read(name), old, replacement, 1))
		end()
	}
}

func (r *rig) edit(name, old, replacement string) { r.beginEdit(name, old, replacement)() }

// expect requires the changes since the last check to read as given, and returns them.
func (r *rig) expect(want ...string) (changes []shape.FileChange) {
	r.t.Helper()
	for _, entry := range r.Records() {
		if c, ok := shape.ParseFileChange(entry); ok {
			if changes = append(changes, c); len(entry.Links) != 1 {
				r.t.Errorf("the change of %s has the links %v", c.Path, entry.Links)
			}
		}
	}
	changes, r.checked = changes[r.checked:], len(changes)
	var got []string
	for _, c := range changes {
		words := []string{c.From, c.Path, c.Unattributed, c.NoDiff, c.Unseen}
		for line := range strings.Lines(c.Diff) {
			if (line[0] == '+' || line[0] == '-') && !strings.HasPrefix(line, "+++ ") && !strings.HasPrefix(line, "--- ") {
				words = append(words, strings.TrimSuffix(line, "\n"))
			}
		}
		got = append(got, strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " "))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the changes are\n%q, want\n%q", got, want)
		r.t.FailNow()
	}
	return changes
}

func (r *rig) patch() (text string, lacks []string) {
	r.t.Helper()
	p, err := diff.Session(r.t.Context(), r.Store, r.session, diff.Options{Root: r.dir, Doubts: new(view.Doubts)})
	storetest.Check(r.t, err)
	for _, f := range p.Files {
		text += f.Text()
	}
	for _, lack := range p.Lacks {
		lacks = append(lacks, strings.TrimSpace(lack.Kind+" "+lack.Path))
	}
	return text, lacks
}

func (r *rig) apply(patch string, options ...string) {
	r.t.Helper()
	command := exec.Command("git", append([]string{"apply", "--allow-empty", "--whitespace=nowarn"}, options...)...)
	command.Dir, command.Stdin = r.dir, strings.NewReader(patch)
	if out, err := command.CombinedOutput(); err != nil {
		r.t.Fatalf("git apply %s: %v\n%s\n%s", options, err, out, patch)
	}
}

// tree describes every file of a folder but git's own.
func (r *rig) tree(dir string) (all string) {
	storetest.Check(r.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		} else if target, err := os.Readlink(path); err == nil {
			all += fmt.Sprintf("%q -> %q\n", path, target)
		} else if info, _ := entry.Info(); !entry.IsDir() {
			text, _ := os.ReadFile(path)
			all += fmt.Sprintf("%q %o %q\n", path, info.Mode()&0o100, text)
		}
		return nil
	}))
	return all
}

// roundTrip requires the session's patch to lead back to a tree, and from there to the present one.
func (r *rig) roundTrip(start string) {
	r.t.Helper()
	patch, lacks := r.patch()
	end := r.tree(r.dir)
	if r.apply(patch, "-R"); r.tree(r.dir) != start || len(lacks) > 0 {
		r.t.Fatalf("lacking %q, the patch\n%s\nleads back to\n%s\nand not to\n%s", lacks, patch, r.tree(r.dir), start)
	}
	if r.apply(patch); r.tree(r.dir) != end {
		r.t.Fatalf("the patch\n%s\nleads to\n%s\nand not to\n%s", patch, r.tree(r.dir), end)
	}
}

// kept returns the watches that wait for their calls' end.
func (r *rig) kept() (texts []string) {
	dir, err := local.WatchDir(r.Dir())
	storetest.Check(r.t, err)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		info, _ := entry.Info()
		if text, _ := os.ReadFile(filepath.Join(dir, entry.Name())); len(text) > 0 {
			if texts = append(texts, string(text)); info.Mode()&0o077 != 0 {
				r.t.Errorf("a watch has the mode %s", info.Mode())
			}
		}
	}
	return texts
}

func (r *rig) blame(name string) []blame.Line {
	r.t.Helper()
	f, err := blame.Open(r.path(name), r.Dir())
	storetest.Check(r.t, err)
	lines, err := blame.Lines(r.t.Context(), r.Store, f, blame.Range{}, new(view.Doubts))
	storetest.Check(r.t, err)
	return lines
}

// expectAuthors takes a session's name, which is one letter, or a dot for each line.
func (r *rig) expectAuthors(name, want string) {
	r.t.Helper()
	got := ""
	for _, line := range r.blame(name) {
		if line.Author == nil {
			got += "."
		} else {
			got += line.Author.Session
		}
	}
	if got != want {
		r.t.Errorf("the authors are %s, want %s, of\n%s", got, want, r.read(name))
	}
}
