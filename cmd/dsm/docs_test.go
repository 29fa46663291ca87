//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// The fences of the manual's shell examples. One that names another host,
// installs something or never ends cannot run here, and is only parsed.
const (
	fenceRun   = "sh"
	fenceNoRun = "sh no-run"
)

// page is the README, CONTRIBUTING.md or a file of docs/.
type page struct {
	path  string
	lines []pageLine
}

type pageLine struct {
	text  string
	code  bool
	fence string // what follows the opening backticks of the block that holds it
}

func (p *page) name() string { return strings.TrimSuffix(filepath.Base(p.path), ".md") }

var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

// anchor returns the name that GitHub gives a heading, or "" for any other line.
func (l pageLine) anchor() string {
	if l.code || !strings.HasPrefix(l.text, "#") {
		return ""
	}
	title := strings.ToLower(strings.TrimLeft(l.text, "# "))
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(title, ""), " ", "-")
}

func manual(t *testing.T) (pages []*page) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(testenv.Root(t), "docs", "*.md"))
	storetest.Check(t, err)
	for _, path := range append(paths, filepath.Join(testenv.Root(t), "README.md"), filepath.Join(testenv.Root(t), "CONTRIBUTING.md")) {
		text, err := os.ReadFile(path)
		storetest.Check(t, err)
		p := &page{path: path}
		var state pageLine
		for line := range strings.SplitSeq(string(text), "\n") {
			if fence, ok := strings.CutPrefix(line, "```"); ok {
				state = pageLine{code: !state.code, fence: fence}
				p.lines = append(p.lines, pageLine{})
				continue
			}
			state.text = line
			p.lines = append(p.lines, state)
		}
		pages = append(pages, p)
	}
	return pages
}

// script returns the lines of the blocks with that fence, each at its line number in the page.
func (p *page) script(fence string) []string {
	lines := make([]string, len(p.lines))
	for i, line := range p.lines {
		if line.fence == fence {
			lines[i] = line.text
		}
	}
	return lines
}

// TestDocsRun runs each page's examples in order, in one shell in an empty
// directory. testdata/docs/PAGE.sh first makes what the page takes for granted.
// If it defines at_some_heading, that runs when the page reaches "Some heading".
func TestDocsRun(t *testing.T) {
	for _, p := range manual(t) {
		script := p.script(fenceRun)
		if strings.Join(script, "") == "" {
			continue
		}
		t.Run(p.name(), func(t *testing.T) {
			t.Parallel()
			setUp := filepath.Join(testenv.Root(t), "testdata", "docs", p.name()+".sh")
			script[0] = `trap 'echo "failed at ${BASH_SOURCE##*/}:$LINENO: $BASH_COMMAND"' ERR`
			if disk.IsFile(setUp) {
				script[0] += `; source "$SET_UP"`
			}
			for i := 1; i < len(script); i++ {
				if anchor := p.lines[i].anchor(); anchor != "" {
					script[i] = fmt.Sprintf("if declare -F at_%s >/dev/null; then at_%[1]s; fi", strings.ReplaceAll(anchor, "-", "_"))
				}
			}
			variables := []string{"SET_UP=" + setUp, "TESTDATA=" + filepath.Dir(setUp)}
			if p.name() == "anchoring" {
				authority, _ := anchortest.StartAuthority(t)
				variables = append(variables, "TSA_URL="+authority.URL, "TSA_ROOT="+filepath.Join(authority.Dir, "root.pem"))
			}
			runInNewHome(t, filepath.Base(p.path), strings.Join(script, "\n"), variables)
		})
	}
}

// runInNewHome runs a script as a user who has nothing but dsm, and ends whatever it started.
func runInNewHome(t *testing.T, name, script string, variables []string) {
	path := []string{filepath.Dir(testenv.Binary(t)), filepath.Join(testenv.ToolsDir(t), "bin"), os.Getenv("PATH")}
	home := t.TempDir()
	project, file := filepath.Join(home, "project"), filepath.Join(home, name)
	storetest.Check(t, os.Mkdir(project, 0o700))
	storetest.Check(t, os.WriteFile(file, []byte(script), 0o600))
	output, err := os.Create(filepath.Join(home, "output"))
	storetest.Check(t, err)
	t.Cleanup(func() { _ = output.Close() })

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	bash := exec.CommandContext(ctx, testenv.Tool(t, "bash"), "-euE", "-o", "pipefail", file)
	bash.Dir, bash.Stdout, bash.Stderr = project, output, output
	bash.Env = slices.Concat(testenv.NoAWS(), variables, []string{"HOME=" + home, "TZ=UTC", "PATH=" + strings.Join(path, ":")})
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	storetest.Check(t, bash.Start())
	failure := bash.Wait()
	_ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) // most scripts leave nothing
	printed, err := os.ReadFile(output.Name())
	storetest.Check(t, err)
	t.Logf("%s", printed)
	storetest.Check(t, failure)
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	link, span := regexp.MustCompile(`(?:\]\(|src=")([^)"#]*)#?([^)"]*)`), regexp.MustCompile("`[^`]*`")
	inReadme := map[string]bool{}
	for _, p := range pages {
		for i, line := range p.lines {
			for _, match := range link.FindAllStringSubmatch(span.ReplaceAllString(line.text, ""), -1) {
				file, anchor := match[1], match[2]
				if line.code || strings.Contains(file, "://") {
					continue
				}
				target := p.path
				if file != "" {
					target = filepath.Join(filepath.Dir(p.path), file)
				}
				inReadme[target] = inReadme[target] || p.name() == "README"
				hasAnchor := func(q *page) bool {
					return q.path == target && slices.ContainsFunc(q.lines, func(l pageLine) bool { return l.anchor() == anchor })
				}
				if _, err := os.Stat(target); err != nil || anchor != "" && !slices.ContainsFunc(pages, hasAnchor) {
					t.Errorf("%s.md:%d: nothing is at %s#%s", p.name(), i+1, file, anchor)
				}
			}
		}
	}
	for _, p := range pages {
		if p.name() != "README" && !inReadme[p.path] {
			t.Errorf("the README's table lacks %s.md", p.name())
		}
	}
}
