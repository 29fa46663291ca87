package worktree_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// world edits at random. Each statement says who wrote it, and the lines of a block that
// all writers use are the block's.
type world struct {
	*rig
	random *rand.Rand
	serial int
}

const person = "person"

func (w *world) files() []string {
	entries, err := os.ReadDir(w.dir)
	storetest.Check(w.t, err)
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (w *world) pick() string { return w.files()[w.random.IntN(len(w.files()))] }

func (w *world) name() string {
	w.serial++
	return fmt.Sprintf("file %d.go", w.serial)
}

func (w *world) blocks(who string, n int) (blocks []string) {
	for range n {
		w.serial++
		block := fmt.Sprintf("%s.step(%d)\n", who, w.serial)
		if w.random.IntN(3) == 0 {
			block = fmt.Sprintf("if %s.fails(%d) {\n\treturn err\n}\n", who, w.serial)
		}
		blocks = append(blocks, block)
	}
	return blocks
}

// blocksOf splits a text at the lines that name their writer.
func blocksOf(text string) (blocks []string) {
	for _, line := range patch.Lines(text) {
		if strings.Contains(line, "(") || len(blocks) == 0 {
			blocks = append(blocks, "")
		}
		blocks[len(blocks)-1] += line
	}
	return blocks
}

func writerOf(block string) string {
	who, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(block), "if "), ".")
	return who
}

// changed returns a text with blocks added and removed in a few places.
func (w *world) changed(who, text string) string {
	blocks := blocksOf(text)
	for range 1 + w.random.IntN(2) {
		at := w.random.IntN(len(blocks) + 1)
		blocks = slices.Replace(blocks, at, min(len(blocks), at+w.random.IntN(2)), w.blocks(who, 1+w.random.IntN(3))...)
	}
	return strings.Join(blocks, "")
}

func (w *world) agentActs() {
	name := w.pick()
	switch w.random.IntN(10) {
	case 0:
		w.write(w.name(), strings.Join(w.blocks(w.session, 8), ""))
	case 1:
		w.run(fmt.Sprintf("mv '%s' '%s'", name, w.name()))
	case 2:
		if len(w.files()) > 2 {
			w.run("rm '" + name + "'")
		}
	case 3:
		w.run("chmod +x '" + name + "'; git add -A; git commit -q --allow-empty -m work")
	case 4, 5:
		end := w.beginShell("./generate")
		for _, name := range []string{name, w.pick()} {
			w.save(name, w.changed(w.session, w.read(name)))
		}
		end()
	case 6:
		w.write(name, w.changed(w.session, w.read(name)))
	default:
		blocks := blocksOf(w.read(name))
		old := blocks[w.random.IntN(len(blocks))]
		w.edit(name, old, strings.Join(append(w.blocks(w.session, 1), old)[:1+w.random.IntN(2)], ""))
	}
}

// personActs leaves the blocks of each file in their order.
func (w *world) personActs() {
	const commit = "git add -A; git commit -q --allow-empty -m step\n"
	switch name := w.pick(); w.random.IntN(6) {
	case 0:
		w.save(name, strings.ReplaceAll(w.read(name), "\n"+w.session, "\n\t"+w.session))
	case 1:
		w.sh(commit + fmt.Sprintf("git mv '%s' '%s'\n", name, w.name()) + commit)
	case 2: // the work is squashed, and rebased on what the person has put on main
		w.sh(commit + "git reset -q --soft main\n" + commit + "git switch -q main")
		name = w.pick()
		w.save(name, strings.Join(w.blocks(person, 2), "")+w.read(name))
		w.sh(commit + "git switch -q work; git rebase -q main || { git rebase --abort; git branch -f main main~; }")
	default:
		w.save(name, w.changed(person, w.read(name)))
	}
}

// audit requires that no line has the wrong author, and counts the agents' statements and those found.
func (w *world) audit() (written, found int) {
	for _, name := range w.files() {
		lines := w.blame(name)
		for _, block := range blocksOf(w.read(name)) {
			who, n := writerOf(block), strings.Count(block, "\n")
			if a := lines[0].Author; a != nil && (a.Session != who || a.Prompt != "Work, "+who) {
				w.t.Fatalf("line %d of %s is given to %+v\n%s", lines[0].Number, name, *a, w.read(name))
			} else if who != person {
				if written++; a != nil {
					found++
				}
			}
			lines = lines[n:]
		}
	}
	return written, found
}

func TestRandomSessions(t *testing.T) {
	var written, found int
	for seed := 0; seed < 8; seed += testenv.Stride(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{rig: newRig(t, "git config merge.renames true"), random: rand.New(rand.NewPCG(uint64(seed), 15))}
			for range 3 {
				w.save(w.name(), strings.Join(w.blocks(person, 12), ""))
			}
			w.sh("git add -A; git commit -qm base; git switch -qc work")
			for _, w.session = range []string{"ann", "bob", "cat", "dan"} {
				w.event("UserPromptSubmit", object{"prompt": "Work, " + w.session})
				if w.random.IntN(2) == 0 {
					w.alone()
				} else {
					w.together()
				}
				w.personActs()
				w.personActs()
				more, known := w.audit()
				written, found = written+more, found+known
			}
		})
	}
	if t.Logf("blame finds %d of %d", found, written); found < written {
		t.Fail()
	}
}

func (w *world) alone() {
	start := w.tree(w.dir)
	for range 8 {
		w.agentActs()
	}
	w.roundTrip(start)
}

// together has a person add lines between the agent's calls. Undoing must leave just those.
func (w *world) together() {
	statements := func() map[string]bool {
		all := map[string]bool{}
		for _, name := range w.files() {
			for _, block := range blocksOf(w.read(name)) {
				all[strings.TrimSpace(patch.Lines(block)[0])] = true
			}
		}
		return all
	}
	want, name := statements(), w.pick()
	for range 4 {
		blocks := blocksOf(w.read(name))
		added := w.blocks(person, 1)[0]
		w.save(name, strings.Join(slices.Insert(blocks, w.random.IntN(len(blocks)+1), added), ""))
		want[strings.TrimSpace(patch.Lines(added)[0])] = true
		w.write(name, w.changed(w.session, w.read(name)))
	}
	end := w.tree(w.dir)
	text, lacks := w.patch()
	if w.apply(text, "-R"); len(lacks) == 0 && !maps.Equal(statements(), want) {
		w.t.Fatalf("undoing\n%s\nleaves\n%s", text, w.read(name))
	}
	if w.apply(text); w.tree(w.dir) != end {
		w.t.Fatalf("applying\n%s\nleaves\n%s", text, w.read(name))
	}
}
