package objects_test

import (
	"fmt"
	"log"

	"github.com/dsmlog/dsm/objects"
)

// An entry names its body by ID, and the next entry names this one.
func Example() {
	body := objects.Body{Content: []byte(`{"order": 1234567890123456789}`)}
	stored, err := body.AppendSalted(nil)
	if err != nil {
		log.Fatal(err)
	}
	first := objects.Entry{Shard: "sessions", Type: "intent", BodyID: objects.Sum(stored)}
	line := first.AppendJSON(nil)
	second := objects.Entry{Shard: "sessions", Seq: 1, Prev: objects.Sum(line)}

	var read objects.Record
	if err := read.Entry.Parse(line); err != nil {
		log.Fatal(err)
	}
	if err := read.Body.Parse(stored); err != nil {
		log.Fatal(err)
	}
	fmt.Println(read.Type, string(read.Content))
	fmt.Println("follows:", second.Prev == objects.Sum(read.Entry.AppendJSON(nil)))
	// Output:
	// intent {"order":1234567890123456789}
	// follows: true
}
