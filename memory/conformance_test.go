package memory

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/repo"
)

type darylCase struct {
	Name, Dir, Shard, Hash, JSON, Markdown string
	Depth, Exit                            int
}

// additions are the warnings that Daryl does not give, by the case that has one.
var additions = map[string]string{"missing": codeSource, "tampered": codeIntegrity}

// TestDarylsAnswers explains each case in place, and again after an import.
func TestDarylsAnswers(t *testing.T) {
	root := testenv.Conformance(t, "daryl")
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(root, name))
		storetest.Check(t, err)
		return data
	}
	var cases []darylCase
	if storetest.Check(t, json.Unmarshal(read("explain/cases.json"), &cases)); len(cases) == 0 {
		t.Fatal("no cases")
	}
	readers := map[string][]verify.Source{}
	for _, c := range cases {
		if readers[c.Dir] == nil {
			readers[c.Dir] = inPlaceAndImported(t, filepath.Join(root, c.Dir))
		}
		for _, r := range readers[c.Dir] {
			options := ExplainOptions{Shard: c.Shard, Depth: cmp.Or(c.Depth, -1)}
			report, _ := Explain(t.Context(), (*repo.Repo)(store.Over(r)), c.Hash, options) // its JSON has the error
			text, err := report.JSON()
			storetest.Check(t, err)
			got, added := common(t, text)
			if want, _ := common(t, read(c.JSON)); !reflect.DeepEqual(got, want) || added != additions[c.Name] {
				t.Errorf("%s in %T:\n%s", c.Name, r, text)
			}
			if report.OK() != (c.Exit == 0 && c.Name != "tampered") {
				t.Errorf("%s in %T: OK is %v", c.Name, r, report.OK())
			}
			report.Decisions = nil
			if got, want := fields(report.Markdown()), fields(string(read(c.Markdown))); !slices.Equal(got, want) {
				t.Errorf("%s in %T:\n%q\nwant\n%q", c.Name, r, got, want)
			}
		}
	}
}

func inPlaceAndImported(t *testing.T, path string) []verify.Source {
	dir, err := daryl.Open(path)
	storetest.Check(t, err)
	if strings.Contains(path, "tampered") {
		return []verify.Source{dir}
	}
	source, err := dir.Source(t.Context(), verify.Options{}, false)
	storetest.Check(t, err)
	s := storetest.InMemory(t)
	_, err = source.Import(t.Context(), s)
	storetest.Check(t, err)
	return []verify.Source{dir, s}
}

// common decodes a report without its messages, repeats and our additions,
// whose codes it returns. Numbers keep their spelling.
func common(t *testing.T, text []byte) (report map[string]any, added string) {
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	storetest.Check(t, decoder.Decode(&report))
	if problem, failed := report["error"].(map[string]any); failed {
		problem["message"] = problem["message"] != ""
		return report, ""
	}
	delete(report["supporting_chain"].(map[string]any), "decisions")
	var kept []any
	for _, item := range report["warnings"].([]any) {
		w := item.(map[string]any)
		w["message"] = w["message"] != ""
		if code := w["code"].(string); code == codeSource || code == codeIntegrity || code == codeErased {
			added += code
		} else if !slices.ContainsFunc(kept, func(k any) bool { return reflect.DeepEqual(k, item) }) {
			kept = append(kept, item)
		}
	}
	report["warnings"] = kept
	return report, added
}

// fields returns the lines of a Markdown report that hold no prose.
func fields(report string) (lines []string) {
	prose := false
	for line := range strings.Lines(report) {
		if strings.HasPrefix(line, "## ") {
			prose = strings.HasPrefix(line, "## Warnings") || strings.HasPrefix(line, "## Trust")
		} else if prose || line == "\n" || strings.Contains(line, "**") {
			continue
		}
		if strings.HasPrefix(line, "- Confidence:") {
			line, _, _ = strings.Cut(line, " (")
		} else if strings.HasPrefix(line, "- Error message:") {
			line = "- Error message:"
		}
		lines = append(lines, line)
	}
	return lines
}
