package refs_test

import (
	"fmt"
	"log"

	"github.com/go-git/go-billy/v5/memfs"

	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/refs"
)

func Example() {
	fsys := memfs.New()
	writer, err := refs.OpenWriter(fsys, "sessions")
	if err != nil {
		log.Fatal(err)
	}
	defer writer.Close()
	if err := writer.Set(objects.Sum([]byte("abc"))); err != nil {
		log.Fatal(err)
	}

	tip, err := refs.Read(fsys, "sessions")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tip.Short())
	// Output: ba7816bf8f01
}
