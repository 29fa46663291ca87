package pin_test

import (
	"fmt"
	"log"

	"github.com/go-git/go-billy/v5/memfs"
	"github.com/go-git/go-billy/v5/util"

	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// A crash has cut the second line short, so the pin stands at the first.
func Example() {
	first := pin.Line{Size: 3, Tip: objects.Sum([]byte("third entry")), Action: pin.Create}
	fsys := memfs.New()
	if err := util.WriteFile(fsys, pin.Path("sessions"), append(first.Encode(nil), "4 v1:9f8"...), 0o600); err != nil {
		log.Fatal(err)
	}

	last, err := pin.Last(fsys, "sessions")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(last.Size, last.Action)
	// Output: 3 create
}
