package price

import (
	"encoding/json"
	"testing"

	"github.com/dsmlog/dsm/internal/format/shape"
)

// A cost is a number of 0 or more, which neither the file's layout nor an earlier question changes.
func FuzzCost(f *testing.F) {
	f.Add([]byte(`{"m":{"input_cost_per_token":3e-6,"output_cost_per_token":"1.5e-5","input_cost_per_token_above_200k_tokens":6e-6}}`), "openai/m", uint32(300_000), uint32(9), uint32(100))
	f.Add([]byte(`{"xai/m":{"tiered_pricing":[{"range":[0,10],"input_cost_per_token":1},{"range":[10,99],"input_cost_per_token":2}]}}`), "m", uint32(20), uint32(0), uint32(30))
	f.Fuzz(func(t *testing.T, file []byte, model string, in, out, cached uint32) {
		list, err := Parse(file)
		if err != nil {
			return
		}
		usage := &shape.Usage{InputTokens: new(int64(in)), OutputTokens: new(int64(out)), CacheReadTokens: new(int64(cached))}
		cost, priced := list.Cost(model, usage)
		if !(cost >= 0) || priced && list.Err() != nil || !priced && cost != 0 {
			t.Fatalf("the cost is %v, %t, with the fault %v", cost, priced, list.Err())
		}
		indented, err := json.MarshalIndent(list.models, "", "\t")
		if err != nil {
			t.Fatal(err)
		}
		other, err := Parse(indented)
		if err != nil {
			t.Fatalf("%s: %v", indented, err)
		}
		other.Cost(model, &shape.Usage{InputTokens: new(int64(1 << 40))})
		if again, pricedAgain := other.Cost(model, usage); again != cost || pricedAgain != priced {
			t.Errorf("the cost is %v, and from %s %v", cost, indented, again)
		}
	})
}
