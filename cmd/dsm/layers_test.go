package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

const module = "github.com/dsmlog/dsm/"

// layers lists the folders from the top down, as docs/architecture.md draws them.
var layers = []string{
	"internal/testkit testdata",
	"cmd internal/cli",
	"internal/in internal/out",
	"internal/foreign",
	"internal/govern",
	"repo session trust memory seal anchor",
	"internal/agent",
	"internal/engine/remote",
	"internal/engine/mirror internal/engine/upkeep internal/engine/archive",
	"internal/engine/store",
	"internal/engine/verify",
	"internal/engine/view",
	"internal/engine/chain internal/engine/local",
	"objects refs pin pack keys verdict internal/format",
	"internal/base",
}

// apart lists imports that would point down or along a row, and still may not be made.
var apart = [][2]string{
	{"internal/in", "internal/out"},
	{"internal/out", "internal/in"},
	{"internal/agent/trail", "internal/engine/store"},
	{"internal/govern/rule", "internal/engine"},
}

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

func layerOf(t *testing.T, pkg string) int {
	row := slices.IndexFunc(layers, func(folders string) bool {
		return slices.ContainsFunc(strings.Fields(folders), func(folder string) bool { return within(pkg, folder) })
	})
	if row < 0 {
		t.Fatalf("%s is in no layer", pkg)
	}
	return row
}

func TestImportsPointDownTheLayers(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = testenv.Root(t)
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		pkg := strings.TrimPrefix(names[0], module)
		own := layerOf(t, pkg)
		for _, name := range names[1:] {
			imported, ours := strings.CutPrefix(name, module)
			if !ours {
				continue
			}
			if layerOf(t, imported) < own {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
			for _, pair := range apart {
				if within(pkg, pair[0]) && within(imported, pair[1]) {
					t.Errorf("%s imports %s, which it must not know", pkg, imported)
				}
			}
		}
	}
}
