package store

import (
	"bytes"

	"github.com/go-json-experiment/json"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
)

const keptSchema = "dsm.checkpoint.v1"

// Kept is a checkpoint that the verifier holds.
type Kept struct {
	Checkpoint *checkpoint.Checkpoint
	// Heads, if kept too, are proven to be in the checkpoint. They tell which
	// shards differ even when the journal has been rewritten with them.
	Heads  []*journal.Head
	proven []checkpoint.ProvenHead
}

// keptFile repeats the note's origin and size for scripts.
type keptFile struct {
	Schema string                  `json:"schema_version"`
	Origin string                  `json:"origin"`
	Size   uint64                  `json:"size"`
	Note   string                  `json:"note"`
	Heads  []checkpoint.ProvenHead `json:"heads"`
}

// NewKept checks that heads are in a checkpoint.
func NewKept(c *checkpoint.Checkpoint, proven ...checkpoint.ProvenHead) (*Kept, error) {
	kept := &Kept{Checkpoint: c, proven: proven}
	for _, p := range proven {
		head, err := p.Open(c)
		if err != nil {
			return nil, err
		}
		kept.Heads = append(kept.Heads, head)
	}
	return kept, nil
}

// Keep returns the checkpoint with each shard's last head in it.
func (a *Anchor) Keep() (*Kept, error) {
	records, err := a.view.headRecordsAt(a.Checkpoint.Size)
	proven := make([]checkpoint.ProvenHead, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		proven[i], err = a.proveHead(records[i].entry)
	}
	if err != nil {
		return nil, err
	}
	return NewKept(a.Checkpoint, proven...)
}

// ParseKept reads a signed note, or what [Kept.MarshalJSON] gives.
func ParseKept(saved []byte) (*Kept, error) {
	var file keptFile
	isJSON := bytes.HasPrefix(bytes.TrimSpace(saved), []byte("{"))
	if !isJSON {
		file.Note = string(saved)
	} else if err := input.DecodeKnown(saved, &file); err != nil {
		return nil, fault.Invalid("not a checkpoint: %w", err)
	} else if file.Schema != keptSchema {
		return nil, fault.Invalid("not a checkpoint: want what `dsm checkpoint` prints, with or without --json")
	}
	c, err := checkpoint.ParseSaved([]byte(file.Note))
	if err != nil {
		return nil, err
	}
	if isJSON && (file.Origin != c.Origin || file.Size != c.Size) {
		return nil, fault.Damaged("the checkpoint's origin and size are not those of its signed note")
	}
	return NewKept(c, file.Heads...)
}

// MarshalJSON returns the form dsm.checkpoint.v1.
func (k *Kept) MarshalJSON() ([]byte, error) {
	return json.Marshal(keptFile{keptSchema, k.Checkpoint.Origin, k.Checkpoint.Size, string(k.Checkpoint.Note()), k.proven})
}
