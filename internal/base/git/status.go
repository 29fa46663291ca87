package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// NoMode is the mode of a file that is not there, and submoduleMode that of another repository.
const (
	NoMode        = "000000"
	submoduleMode = "160000"
)

// Top returns the root of the work tree that holds a full path, or "". It runs no git.
func Top(path string) string {
	for dir := path; ; dir = filepath.Dir(dir) {
		if info, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			if _, err := os.Lstat(filepath.Join(dir, ".git", "HEAD")); err == nil || !info.IsDir() {
				return dir
			}
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
}

// ProjectTop is [Top] for a path in a project's folder. A work tree at the user's home holds
// settings, and is no project's unless that folder is the home too.
func ProjectTop(path, folder string) string {
	top := Top(path)
	if home, err := os.UserHomeDir(); err == nil && top != "" && top != folder {
		if home, _ = filepath.EvalSymlinks(home); home == top {
			return ""
		}
	}
	return top
}

// Entry is a file that may differ from a commit's.
type Entry struct {
	// Mode and Blob are the commit's. Now is the mode as git sees it today, or "" if it does not track the file.
	Mode, Blob, Now string
}

// Status is how a work tree differs from its commit. Its paths start at the root, with slashes.
type Status struct {
	// Head is "" before the first commit.
	Head    string
	Changed map[string]Entry
	// Ignored has files, and folders with a slash at the end.
	Ignored []string
	// Nested are the folders of other repositories, submodules among them.
	Nested             []string
	Stashes, Conflicts int

	filters  []string
	autoCRLF string
}

// Status runs none of the filters that the configuration names, since an agent may have
// written that. So a file that has one counts as changed once it is touched.
func (w *WorkTree) Status(ctx context.Context) (*Status, error) {
	s := &Status{Changed: map[string]Entry{}}
	settings, err := w.settings(ctx, `^(filter\.|core\.autocrlf$)`)
	if err != nil {
		return nil, err
	}
	var args []string
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "\n")
		driver := key[:strings.LastIndexByte(key, '.')]
		if driver == "core" {
			s.autoCRLF = strings.ToLower(cmp.Or(value, "true"))
		} else if strings.Contains(driver, "=") {
			return nil, fmt.Errorf("git's %q cannot be turned off", driver)
		} else if name, isNamed := strings.CutPrefix(driver, "filter."); isNamed && !slices.Contains(s.filters, name) {
			s.filters = append(s.filters, name)
			args = append(args, "-c", driver+".clean=", "-c", driver+".process=", "-c", driver+".required=false")
		}
	}
	records, err := w.records(ctx, nil, append(args, "--work-tree=.", "status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--show-stash",
		"--no-renames", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=all")...)
	for _, record := range records {
		s.take(record)
	}
	if _, absent := os.Lstat(filepath.Join(w.Root, ".gitmodules")); absent == nil && err == nil {
		settings, err = w.settings(ctx, `^submodule\..*\.path$`, "--file=.gitmodules")
		for _, setting := range settings {
			if _, path, _ := strings.Cut(setting, "\n"); filepath.IsLocal(path) && filepath.Clean(path) != "." {
				s.Nested = append(s.Nested, path)
			}
		}
	}
	return s, err
}

func (w *WorkTree) settings(ctx context.Context, pattern string, options ...string) ([]string, error) {
	settings, err := w.records(ctx, nil, slices.Concat([]string{"config", "-z"}, options, []string{"--get-regexp", pattern})...)
	return settings, unlessNone(err)
}

// take reads a record of git-status(1)'s porcelain format, version 2.
func (s *Status) take(record string) {
	kind, rest, _ := strings.Cut(record, " ")
	switch kind {
	case "#":
		if head, ok := strings.CutPrefix(rest, "branch.oid "); ok && head != "(initial)" {
			s.Head = head
		} else if count, ok := strings.CutPrefix(rest, "stash "); ok {
			s.Stashes, _ = strconv.Atoi(count)
		}
	case "1":
		if f := strings.SplitN(rest, " ", 8); len(f) == 8 && f[2] != submoduleMode && f[4] != submoduleMode {
			s.Changed[f[7]] = Entry{Mode: f[2], Blob: f[5], Now: f[4]}
		}
	case "u": // the second stage is the commit's
		if f := strings.SplitN(rest, " ", 10); len(f) == 10 && f[3] != submoduleMode {
			s.Changed[f[9]] = Entry{Mode: f[3], Blob: f[7], Now: f[5]}
			s.Conflicts++
		}
	case "?":
		if folder, isNested := strings.CutSuffix(rest, "/"); isNested {
			s.Nested = append(s.Nested, folder)
		} else { // it may also have been taken out of the index
			known := s.Changed[rest]
			s.Changed[rest] = Entry{Mode: cmp.Or(known.Mode, NoMode), Blob: known.Blob}
		}
	case "!":
		s.Ignored = append(s.Ignored, rest)
	}
}

// Since returns the files that may differ from those of an earlier commit, which is "" for none.
func (w *WorkTree) Since(ctx context.Context, s *Status, head string) (map[string]Entry, error) {
	entries := map[string]Entry{}
	if head != s.Head {
		empty, err := w.output(ctx, strings.NewReader(""), "hash-object", "-t", "tree", "--stdin")
		if err != nil {
			return nil, err
		}
		empty = strings.TrimSpace(empty)
		records, err := w.records(ctx, nil, "diff-tree", "-r", "-z", "--no-renames", cmp.Or(head, empty), cmp.Or(s.Head, empty), "--")
		if err != nil {
			return nil, err
		}
		for pair := range slices.Chunk(records, 2) {
			if f := strings.Fields(strings.TrimPrefix(pair[0], ":")); len(f) == 5 && len(pair) == 2 && f[0] != submoduleMode && f[1] != submoduleMode {
				entries[pair[1]] = Entry{Mode: f[0], Blob: f[2], Now: f[1]}
			}
		}
	}
	for path, e := range s.Changed {
		if earlier, moved := entries[path]; moved {
			e.Mode, e.Blob = earlier.Mode, earlier.Blob
		}
		entries[path] = e
	}
	return entries, nil
}

// Conversion is what git does to a file on its way between a blob and the work tree.
type Conversion struct {
	// Opaque means that the file's bytes cannot be told from the blob's.
	Opaque bool
	// LineEnds means that the blob has LF whatever the file has. With CRLF, a checkout writes that.
	LineEnds, CRLF bool
}

// Conversions returns those of some paths.
func (w *WorkTree) Conversions(ctx context.Context, s *Status, paths []string) (map[string]Conversion, error) {
	names := []string{"filter", "ident", "working-tree-encoding", "text", "eol"}
	records, err := w.records(ctx, paths, append([]string{"check-attr", "-z", "--stdin"}, names...)...)
	conversions := map[string]Conversion{}
	for f := range slices.Chunk(records, 3*len(names)) {
		if len(f) < 3*len(names) {
			break
		}
		given := func(value string) bool { return value != "unspecified" && value != "unset" }
		filter, ident, encoding, text, eol := f[2], f[5], f[8], f[11], f[14]
		auto := slices.Contains([]string{"true", "yes", "on", "1"}, s.autoCRLF)
		c := Conversion{Opaque: slices.Contains(s.filters, filter) || given(ident) || given(encoding)}
		c.LineEnds = text != "unset" && (given(text) || given(eol) || auto || s.autoCRLF == "input")
		c.CRLF = c.LineEnds && (eol == "crlf" || auto && eol != "lf")
		conversions[f[0]] = c
	}
	return conversions, err
}

// records runs a command whose input and output are records that end in NUL.
func (w *WorkTree) records(ctx context.Context, input []string, args ...string) ([]string, error) {
	var stdin io.Reader
	if len(input) > 0 {
		stdin = strings.NewReader(strings.Join(input, "\x00") + "\x00")
	}
	out, err := w.output(ctx, stdin, args...)
	if out == "" || err != nil {
		return nil, err
	}
	return strings.Split(strings.TrimSuffix(out, "\x00"), "\x00"), nil
}

// unlessNone drops the error of a search that has found nothing.
func unlessNone(err error) error {
	var exit interface{ ExitCode() int }
	if errors.As(err, &exit) && exit.ExitCode() == 1 {
		return nil
	}
	return err
}
