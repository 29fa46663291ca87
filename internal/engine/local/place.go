package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

// The states of a place.
const (
	vacant = "vacant" // the name is for whichever repository comes
	marked = "marked" // the named mark's repository should stand here
	moved  = "moved"  // it has gone elsewhere, and taken the name along
)

type place struct {
	state    string
	name     string
	identity objects.ID
}

// Site is a repository's directory, with what is remembered of its path.
type Site struct {
	root string
	// paths are the directory's real path and, if it is a link, the link's.
	paths []string
	place place
}

// Locate looks up a directory, which need not exist. It writes nothing.
func Locate(repoDir string) (*Site, error) {
	root, err := Dir()
	if err != nil {
		return nil, err
	}
	given, err := disk.Abs(repoDir)
	if err != nil {
		return nil, err
	}
	own := filepath.Join(disk.Resolved(filepath.Dir(given)), filepath.Base(given))
	s := &Site{root: root, paths: []string{own}}
	if info, err := os.Lstat(own); err == nil && !info.IsDir() {
		s.paths = slices.Compact([]string{disk.Resolved(own), own})
	}
	// The path as given comes first, so that a link put in a marked directory's
	// stead does not lead away from the mark.
	s.place = place{state: vacant, name: nameOf(s.paths[0])}
	for _, path := range slices.Compact([]string{given, own, s.paths[0]}) {
		if p, found := s.readPlace(path); found && (p.state == marked || path == s.paths[0]) {
			s.place = p
			break
		}
	}
	return s, nil
}

// Identity returns the identity that is marked at the site, or the zero ID.
func (s *Site) Identity() objects.ID {
	if s.place.state != marked {
		return objects.ID{}
	}
	return s.place.identity
}

const nameLength = 32

func nameOf(text string) string {
	sum := objects.Sum([]byte(text))
	return fmt.Sprintf("%x", sum[:nameLength/2])
}

// successor derives a name, so that processes which race for one agree on it.
func successor(path, taken string) string { return nameOf(path + "\x00" + taken) }

// freeName returns the name for a repository at the site that has no mark yet.
func (s *Site) freeName() string {
	if s.place.state == moved {
		return successor(s.paths[0], s.place.name)
	}
	return s.place.name
}

func (s *Site) placeFile(path string) string { return filepath.Join(s.root, "places", nameOf(path)) }

func (s *Site) readPlace(path string) (p place, found bool) {
	fields := readFields(s.placeFile(path))
	if len(fields) != 4 || len(fields[1]) != nameLength || !filepath.IsLocal(fields[1]) {
		return place{}, false
	}
	identity, err := objects.ParseID(fields[2])
	return place{fields[0], fields[1], identity}, err == nil
}

// writePlace also stores the path, for whoever looks into the folder.
func (s *Site) writePlace(path string, p place) error {
	return writeFields(s.placeFile(path), p.state, p.name, p.identity.String(), path)
}

// A file of fields is lines, closed by a checksum. A path may hold a newline, and no NUL.
func encodeFields(fields []string) []byte {
	var text []byte
	for _, field := range fields {
		text = append(append(text, strings.ReplaceAll(field, "\n", "\x00")...), '\n')
	}
	return fmt.Appendf(text, "end %s\n", nameOf(string(text)))
}

// decodeFields passes over whatever follows the checksum.
func decodeFields(data []byte) (fields []string) {
	text, size := string(data), 0
	for line := range strings.Lines(text) {
		if sum, isEnd := strings.CutPrefix(line, "end "); isEnd && sum == nameOf(text[:size])+"\n" {
			return fields
		}
		fields = append(fields, strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\x00", "\n"))
		size += len(line)
	}
	return nil
}

func readFields(name string) []string { return decodeFields(readSmall(name)) }

// readSmall returns the start of a regular file, or nothing.
func readSmall(name string) []byte {
	const limit = 64 << 10
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := disk.OpenRegular(name, os.O_RDONLY, 0)
	if err != nil {
		return nil
	}
	defer disk.Close(file)
	data := make([]byte, min(info.Size(), limit))
	n, _ := file.ReadAt(data, 0)
	return data[:n]
}

// writeFields replaces a file atomically, and syncs nothing.
func writeFields(name string, fields ...string) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return replace(name, encodeFields(fields))
}

func replace(name string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(name), ".new-*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
