package local

import (
	"bytes"
	"os"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// IdentityOf returns the ID of the first entry in the journal of the repository
// in dir, or the zero ID if that cannot be read. It verifies nothing.
func IdentityOf(dir string) objects.ID {
	const journal = "packs/_journal"
	if _, err := os.Stat(dir); err != nil {
		return objects.ID{}
	}
	fsys := disk.Dir(dir)
	entries, _ := disk.List(fsys, journal)
	for _, entry := range entries { // the first by name holds the first entry
		if !strings.HasSuffix(entry.Name(), ".pack") {
			continue
		}
		file, size, err := disk.OpenSized(fsys, journal+"/"+entry.Name())
		if err != nil {
			continue
		}
		block, err := pack.NewReader(file, size).Block(0)
		if disk.Close(file); err != nil || block.First != 0 {
			continue
		}
		if lines, err := block.Lines(nil); err == nil {
			first, _, _ := bytes.Cut(lines, []byte{'\n'})
			return objects.Sum(first)
		}
	}
	return objects.ID{}
}
