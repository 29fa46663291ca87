package checkpoint

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
)

// ProvenHead is a journal's head record, with the proof that a checkpoint has it.
// The entry and the body are strings, so that no JSON tool respells them.
type ProvenHead struct {
	Entry string       `json:"entry"`
	Body  string       `json:"body"`
	Proof merkle.Proof `json:"proof"`
}

// Open checks the proof and returns the head.
func (h ProvenHead) Open(c *Checkpoint) (*journal.Head, error) {
	var r objects.Record
	if r.Entry.Parse([]byte(h.Entry)) == nil && r.Body.Parse([]byte(h.Body)) == nil && r.Shard == journal.Shard &&
		r.BodyID == objects.Sum([]byte(h.Body)) && merkle.Includes(c.Root, c.Size, objects.Sum([]byte(h.Entry)), r.Seq, h.Proof) {
		record, _ := journal.Decode(&r)
		if head, ok := record.(*journal.Head); ok && head.Size > 0 && objects.CheckShardName(head.Shard) == nil {
			return head, nil
		}
	}
	return nil, fault.Damaged("a shard's head is not proven to be in the checkpoint")
}
