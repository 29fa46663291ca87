// Package doctor finds out whether a project is being recorded, and if not, what to
// run. It changes nothing, and reads only the ends of the trail: it is no verdict.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

// Check is one finding. The hint of one that fails ends in the command that mends it.
type Check struct {
	Name    string `json:"name"`
	OK      bool   `json:"ok"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// Report is all findings. It is OK if each one is.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// exam is the state that the checks share.
type exam struct {
	project *install.Project
	agents  []*agent
	// dir is the trail, which may be missing. named says that a command needs --data-dir to find it.
	dir   string
	named bool
	store *store.Store
	past  *past
	// entries counts those of all shards.
	entries uint64

	checks []Check
}

// Examine checks the project around the working directory. dataDir is the
// repository that the user has named, or "".
func Examine(dataDir string) (*Report, error) {
	x, absent, err := locate(dataDir)
	if err != nil {
		return nil, err
	}
	if x.checkRepository(absent); x.store != nil {
		defer x.store.Close()
		x.past = readPast(x.store, x.agents)
		x.checkKeys()
		x.checkGit()
		x.checkMark()
		x.checkGaps()
	}
	if x.checkSpool(); x.store != nil {
		for _, a := range x.agents {
			x.checkAgent(a)
		}
		x.checkRecording()
	}
	return x.report(), nil
}

func (x *exam) report() *Report {
	return &Report{OK: !slices.ContainsFunc(x.checks, func(c Check) bool { return !c.OK }), Checks: x.checks}
}

// Trail returns the directory that [Examine] takes for the project's repository.
func Trail(dataDir string) (string, error) {
	x, _, err := locate(dataDir)
	if err != nil {
		return "", err
	}
	return x.dir, nil
}

func (x *exam) pass(name, format string, args ...any) {
	x.checks = append(x.checks, Check{Name: name, OK: true, Message: fmt.Sprintf(format, args...)})
}

func (x *exam) fail(name, hint, format string, args ...any) {
	x.checks = append(x.checks, Check{Name: name, Message: fmt.Sprintf(format, args...), Hint: hint})
}

// failWith reports an error of the store's, with its own hint if it has one.
func (x *exam) failWith(name string, err error) {
	x.fail(name, x.aimed(cmp.Or(fault.Hint(err), "see what still stands with: dsm verify")), "%s", err)
}

func (x *exam) failed(name string) bool {
	return slices.ContainsFunc(x.checks, func(c Check) bool { return c.Name == name && !c.OK })
}

// aimed makes the dsm command that a hint ends in work on this trail.
func (x *exam) aimed(hint string) string {
	if !x.named || !strings.HasPrefix(hint, "dsm ") && !strings.Contains(hint, ": dsm ") {
		return hint
	}
	return hint + " --data-dir " + text.Shell(x.dir)
}
