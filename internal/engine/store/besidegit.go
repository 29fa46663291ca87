package store

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

// shieldFromGit writes, where they are missing, the files that keep git from
// rolling the repository back and from changing its line ends. A handle tries
// once, and failing fails nothing.
func (s *Store) shieldFromGit() {
	dir := s.reader.Memory.Dir
	if dir == "" || s.shielded.Swap(true) {
		return
	}
	for _, name := range []string{chain.IgnoreFile, chain.AttributesFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); !disk.Missing(err) {
			continue
		}
		patterns := ownPatterns(dir)
		text := strings.Join(patterns, " -text\n") + " -text\n"
		if name == chain.IgnoreFile {
			text = strings.Join(patterns, "\n") + "\n"
			// Git would go on committing the old files and leave out each new pack.
			if _, err := os.Lstat(filepath.Join(dir, chain.FormatFile)); err == nil && git.Tracks(dir, chain.FormatFile) {
				text = ""
				s.Notify("git tracks %s, and so can roll it back; to end that, run `git rm -r --cached` on it and remove its %s", dir, chain.IgnoreFile)
			}
		}
		_ = disk.WriteFile(onDisk(dir), name, []byte(text))
	}
}

// ownPatterns match all of dir, unless it is also a project's folder.
func ownPatterns(dir string) (patterns []string) {
	entries, _ := os.ReadDir(dir)
	working, _ := os.Getwd()
	foreign := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !chain.OwnName(e.Name()) && e.Name() != "lost+found" })
	if filepath.Base(dir) == defaultDir || !foreign && dir != working {
		return []string{"*"}
	}
	for _, name := range slices.Concat(chain.TopLevel, chain.SyncFiles) {
		patterns = append(patterns, "/"+name, "/"+name+"/**")
	}
	return patterns
}
