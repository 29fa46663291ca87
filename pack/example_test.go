package pack_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// Write a pack of one block, then walk it.
func Example() {
	body := objects.Body{Content: []byte(`"hello"`)}
	bodyLine, err := body.AppendSalted(nil)
	if err != nil {
		log.Fatal(err)
	}
	entry := objects.Entry{Shard: "notes", Type: "event", BodyID: objects.Sum(bodyLine)}
	contents := pack.Contents{Count: 1, Lines: fmt.Appendf(nil, "%s\n%s\n", entry.AppendJSON(nil), bodyLine)}
	stored := contents.Encode(nil, true)

	reader := pack.NewReader(bytes.NewReader(stored), int64(len(stored)))
	for offset := int64(0); offset < reader.Size(); {
		block, err := reader.Block(offset)
		if err != nil {
			log.Fatal(err)
		}
		lines, err := block.Lines(nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("from seq %d: %d entry in %d lines\n", block.First, block.Count, bytes.Count(lines, []byte("\n")))
		offset += block.Size
	}
	// Output: from seq 0: 1 entry in 2 lines
}
