package daryl

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	shardsDir     = "shards"
	integrityDir  = "integrity"
	segmentSuffix = ".jsonl"
	pinSuffix     = "_last_hash.json"
)

// Dir is a Daryl data directory.
type Dir struct {
	// PollInterval is how long Follow waits between looks.
	PollInterval time.Duration

	files fs.FS
	path  string
}

// IsDir reports whether dir is laid out as Daryl's. Either folder will do, so
// that deleting the other is a finding. A dsm repository never counts, whatever
// has been put beside its files.
func IsDir(dir string) bool {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	}
	return (has(shardsDir) || has(integrityDir)) && !has("format") && !has("packs")
}

// Open returns the Daryl directory at dir.
func Open(dir string) (*Dir, error) {
	if !IsDir(dir) {
		return nil, fault.Invalid("%s is not a Daryl data directory", dir).
			WithHint("name the directory that holds shards/ and integrity/")
	}
	return &Dir{PollInterval: time.Second / 4, files: os.DirFS(dir), path: dir}, nil
}

// Around returns the Daryl directory under whose shards folder name lies, or "".
func Around(name string) string {
	name, _ = filepath.Abs(name) // "" has no such folder
	for ; name != filepath.Dir(name); name = filepath.Dir(name) {
		if filepath.Base(name) == shardsDir && IsDir(filepath.Dir(name)) {
			return filepath.Dir(name)
		}
	}
	return ""
}

// RefuseWrite returns the error for a command that needs a dsm repository and
// was given the Daryl directory dir.
func RefuseWrite(dir string) error {
	hint := "dsm import " + text.Shell(dir) + " --data-dir .dsm"
	if _, err := os.Stat(".dsm"); err != nil {
		hint = "dsm init --data-dir .dsm && " + hint
	}
	return fault.Refused("%s is a Daryl directory, which dsm only verifies and reads", dir).WithHint("%s", hint)
}

// command returns a dsm command on this directory, for a hint.
func (d *Dir) command(words ...string) string {
	line := "dsm"
	for _, word := range append(words, "--data-dir", d.path) {
		line += " " + text.Shell(word)
	}
	return line
}

// shard is where one chain is kept.
type shard struct {
	dir *Dir
	id  string
	// siblings are the pinned shards whose lines are in the same files.
	siblings []string
}

// folder returns the place of a shard's segments. Daryl drops every "shard_"
// from the id, so two ids can share one.
func folder(id string) string {
	return path.Join(shardsDir, strings.ReplaceAll(id, "shard_", ""))
}

func monolith(id string) string { return shardsDir + "/" + id + segmentSuffix }

// shards lists, by id, every shard that has a pin or a file.
func (d *Dir) shards() ([]*shard, error) {
	pinned, err := d.find(integrityDir, pinSuffix)
	if err != nil {
		return nil, err
	}
	ids, owners := map[string]bool{}, map[string][]string{}
	for _, id := range pinned {
		ids[id], owners[folder(id)] = true, append(owners[folder(id)], id)
	}
	files, err := d.find(shardsDir, segmentSuffix)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, name := range files {
		switch family := path.Dir(name); {
		case family == "." && !slices.Contains(pinned, "shard_"):
			ids[name] = true
		case !seen[family] && owners[path.Join(shardsDir, family)] == nil:
			seen[family], ids[d.unpinnedID(family, name)] = true, true
		}
	}
	var list []*shard
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		siblings := slices.DeleteFunc(slices.Clone(owners[folder(id)]), func(other string) bool { return other == id })
		list = append(list, &shard{dir: d, id: id, siblings: siblings})
	}
	return list, nil
}

// unpinnedID names a folder's shard when no pin does: as its lines do, if that
// id belongs in this folder.
func (d *Dir) unpinnedID(family, segment string) string {
	id := string(canon.Unquote(d.firstMember(monolith(segment), "shard")))
	if id != "" && folder(id) == path.Join(shardsDir, family) {
		return id
	}
	return family
}

// firstMember returns a member of a file's first entry, or nil. It only steers
// the scan, which reports whatever is wrong with the file.
func (d *Dir) firstMember(file, name string) (value []byte) {
	for b, err := range d.batches([]string{file}, place{}) {
		if err != nil {
			break
		}
		for _, line := range b.lines() {
			members, _ := new(canon.Encoder).Members(line)
			return member(members, name)
		}
	}
	return nil
}

func (d *Dir) shard(id string) (*shard, error) {
	all, err := d.shards()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(s *shard) bool { return s.id == id }); i >= 0 {
		return all[i], nil
	}
	return nil, fault.NotFound("there is no shard %q in %s", id, d.path).WithHint("%s", d.command("list-shards"))
}

// find returns the files at any depth under root that end in suffix, less root
// and suffix. An id may hold slashes. Linked folders are followed one level.
func (d *Dir) find(root, suffix string) ([]string, error) {
	var names []string
	var walk func(dir string, follow bool) error
	walk = func(dir string, follow bool) error {
		entries, err := d.list(dir)
		for _, entry := range entries {
			name := dir + "/" + entry.Name()
			switch {
			case entry.IsDir():
				err = cmp.Or(err, walk(name, follow))
			case entry.Type()&fs.ModeSymlink != 0 && d.isFolder(name):
				if follow {
					err = cmp.Or(err, walk(name, false))
				}
			case strings.HasSuffix(name, suffix) && !d.isResourceFork(name):
				names = append(names, name[len(root)+1:len(name)-len(suffix)])
			}
		}
		return err
	}
	err := walk(root, true)
	return names, err
}

// isResourceFork reports whether macOS made the file when it copied another. The
// name is not enough, since Daryl reads whatever entries such a file holds.
func (d *Dir) isResourceFork(file string) bool {
	if !strings.HasPrefix(path.Base(file), "._") {
		return false
	}
	for b, err := range d.batches([]string{file}, place{}) {
		if err != nil || b.overlong {
			return false
		}
		for _, line := range b.lines() {
			if line[0] == '{' {
				return false
			}
		}
	}
	return true
}

func (d *Dir) isFolder(name string) bool {
	info, err := fs.Stat(d.files, name)
	return err == nil && info.IsDir()
}

// list returns a folder's entries, and none if there is no such folder.
func (d *Dir) list(dir string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(d.files, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// open refuses anything but a regular file, since opening a pipe would block.
func (d *Dir) open(name string) (fs.File, error) {
	info, err := fs.Stat(d.files, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fault.Invalid("%s is not a regular file", filepath.Join(d.path, name))
	}
	return d.files.Open(name)
}

// files returns the shard's files in chain order. A monolithic file comes first
// when the segments continue it, and is shadowed when they start a chain anew.
func (s *shard) files() (files []string, shadowed string, err error) {
	entries, err := s.dir.list(folder(s.id))
	if err != nil {
		return nil, "", err
	}
	for _, entry := range entries {
		// A folder by such a name is another shard's.
		if name := folder(s.id) + "/" + entry.Name(); strings.HasSuffix(name, segmentSuffix) && !entry.IsDir() && !s.dir.isResourceFork(name) {
			files = append(files, name)
		}
	}
	slices.SortStableFunc(files, func(a, b string) int { return cmp.Compare(segmentNumber(a), segmentNumber(b)) })
	switch info, err := fs.Stat(s.dir.files, monolith(s.id)); {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.IsDir():
		return files, "", nil
	case err != nil:
		return nil, "", err
	case len(files) > 0 && bytes.Equal(s.dir.firstMember(files[0], "prev_hash"), null):
		return files, monolith(s.id), nil
	}
	return slices.Insert(files, 0, monolith(s.id)), "", nil
}

func segmentNumber(file string) int {
	const unnumbered = 9999
	name := strings.TrimSuffix(path.Base(file), segmentSuffix)
	n, err := strconv.Atoi(name[strings.LastIndexByte(name, '_')+1:])
	if err != nil {
		return unnumbered
	}
	return n
}
