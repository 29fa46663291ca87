package main

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testenv"
)

// documentedLayers maps each package in the architecture page's table to its row.
func documentedLayers(t *testing.T) map[string]int {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "architecture.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Layer | Packages | Job |\n")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]int{}
	for row, line := range strings.Split(table, "\n") {
		for _, name := range regexp.MustCompile("([`*])([a-z/]+)[`*]").FindAllStringSubmatch(line, -1) {
			if name[1] == "*" {
				name[2] = "internal/" + name[2]
			}
			rows[name[2]] = row
		}
	}
	return rows
}

func TestImportsPointDownTheLayers(t *testing.T) {
	const module = "github.com/dsmlog/dsm/"
	rows := documentedLayers(t)
	rowOf := func(pkg string) int {
		for name := strings.TrimPrefix(pkg, module); name != "."; name = path.Dir(name) {
			if row, ok := rows[name]; ok {
				return row
			}
		}
		t.Fatalf("%s is in no layer of docs/architecture.md", pkg)
		return 0
	}
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = testenv.Root(t)
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		own := rowOf(names[0])
		for _, imported := range names[1:] {
			if strings.HasPrefix(imported, module) && rowOf(imported) < own {
				t.Errorf("%s imports %s, which is above it", names[0], imported)
			}
		}
	}
}
