package keys_test

import (
	"fmt"

	"github.com/dsmlog/dsm/keys"
)

func Example() {
	key := keys.Generate()
	signature := key.Sign([]byte("refund 40"))
	fmt.Println(key.Public().Verify([]byte("refund 40"), signature))

	var batch keys.Batch
	batch.Add(key.Public(), []byte("refund 40"), signature)
	batch.Add(key.Public(), []byte("refund 400"), signature)
	fmt.Println(batch.Verify())
	// Output:
	// true
	// [true false]
}
