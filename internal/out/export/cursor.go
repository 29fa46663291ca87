package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/source"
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
	journal.Mark
	// Pending is set while a file is being appended to.
	Pending *pending `json:"pending,omitempty"`
	// Sum keeps a slip of the hand from passing for a rollback of the trail.
	Sum string `json:"sum"`
}

// pending is the entries after the cursor up to a mark, whose rows start at an offset in a file.
type pending struct {
	journal.Mark
	File   string `json:"file,omitempty"`
	Offset int64  `json:"offset"`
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
	case c.Sum != c.sum():
		return nil, fault.Invalid("it was edited or damaged")
	}
	return c, nil
}

// write replaces the file durably.
func (c cursor) write(path string) error {
	c.Sum = c.sum()
	if err := source.WriteOutput(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(c) }); err != nil {
		return fmt.Errorf("writing the cursor: %w", err)
	}
	return nil
}
