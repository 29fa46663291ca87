package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

const (
	cursorSchema = "dsm.cursor.v1"
	maxCursor    = 64 << 10
)

// cursor says how much of a shard has been delivered.
type cursor struct {
	Schema   string     `json:"schema_version"`
	Identity objects.ID `json:"identity"`
	Shard    string     `json:"shard_id"`
	// Parts are the shard, or those of its succession that may still give entries, oldest first.
	// There are several since a draining shard grows beside its successor.
	Parts []*part `json:"parts"`
	// Pending is set while a file is being appended to.
	Pending *pending `json:"pending,omitempty"`
	// Sum keeps a slip of the hand from passing for a rollback of the trail.
	Sum string `json:"sum"`
}

// part is a shard up to a mark.
type part struct {
	Shard string `json:"shard_id"`
	journal.Mark
}

// pending is the entries after the cursor up to a mark, whose rows start at an offset in a file.
type pending struct {
	part
	File   string `json:"file,omitempty"`
	Offset int64  `json:"offset"`
}

func (c cursor) find(shard string) int {
	return slices.IndexFunc(c.Parts, func(p *part) bool { return p.Shard == shard })
}

func (c cursor) sum() string {
	c.Sum = ""
	text, _ := json.Marshal(c) // it has only plain members
	return objects.Sum(text).Short()
}

// readCursor returns nil if there is no such file.
func readCursor(path string) (*cursor, error) {
	if info, err := os.Stat(path); disk.Missing(err) {
		return nil, nil
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, fault.Invalid("the cursor %s is not a file", path)
	}
	c, err := input.ParseFile(nil, path, maxCursor, parseCursor)
	if errors.Is(err, fault.ErrInvalid) {
		return nil, fault.Invalid("cannot use the cursor %w", err).
			WithHint("put it back as dsm wrote it; or remove it, and name the last entry that was delivered with --after")
	}
	return c, err
}

func parseCursor(text []byte) (*cursor, error) {
	c := new(cursor)
	switch err := input.Decode(text, c); {
	case err != nil:
		return nil, fault.Invalid("%w", err)
	case c.Schema != cursorSchema:
		return nil, fault.Invalid("it is not a %s", cursorSchema)
	case c.Sum != c.sum() || len(c.Parts) == 0 || slices.Contains(c.Parts, nil) || c.Pending != nil && c.find(c.Pending.Shard) < 0:
		return nil, fault.Invalid("it was edited or damaged")
	}
	return c, nil
}

// write replaces the file durably. It needs the lock.
func (c cursor) write(path string) error {
	c.Sum = c.sum()
	if err := disk.ToFileVia(path, path+nextSuffix, func(w io.Writer) error { return json.NewEncoder(w).Encode(c) }); err != nil {
		return fmt.Errorf("writing the cursor: %w", err)
	}
	return nil
}
