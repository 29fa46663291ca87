package price

import (
	"math"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/format/shape"
)

const file = `{
	"$comment": "made up",
	"sample_spec": {"input_cost_per_token": 0, "output_cost_per_token": 0},
	"twice": {"input_cost_per_token": 9},
	"twice": {"input_cost_per_token": "2"},
	"long": {
		"input_cost_per_token": 3, "output_cost_per_token": 15, "cache_read_input_token_cost": 0.3, "cache_creation_input_token_cost": 3.75,
		"input_cost_per_token_above_200k_tokens": 6, "output_cost_per_token_above_200k_tokens": 22.5, "cache_read_input_token_cost_above_200k_tokens": 0.6,
		"input_cost_per_token_above_200k_tokens_batches": 99, "input_cost_per_token_priority": 99, "cache_creation_input_token_cost_above_1hr": 99
	},
	"plain": {"input_cost_per_token": 1, "output_cost_per_token": 2, "cache_read_input_token_cost": null},
	"reseller/plain": {"input_cost_per_token": 10, "output_cost_per_token": 20},
	"reseller/rare": {"input_cost_per_token": 10, "output_cost_per_token": 20},
	"gemini/flash": {"input_cost_per_token": 5, "output_cost_per_token": 0},
	"ranged": {"tiered_pricing": [
		{"range": [1000, 5000], "input_cost_per_token": 4, "output_cost_per_token": 8},
		{"range": [0, 1000.0], "input_cost_per_token": 1, "output_cost_per_token": 2, "cache_read_input_token_cost": 0.5}
	]},
	"search": {"tiered_pricing": [{"max_results_range": [0, 25], "input_cost_per_query": 1}]},
	"image": {"output_cost_per_image": 1},
	"broken": {"input_cost_per_token": "3 cents"}
}`

// usage takes a negative count as unknown.
func usage(counts [4]int64) *shape.Usage {
	u := new(shape.Usage)
	for i, place := range u.Counts() {
		if counts[i] >= 0 {
			*place = &counts[i]
		}
	}
	return u
}

func TestCosts(t *testing.T) {
	const unpriced = -1
	l, err := Parse([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		model  string
		counts [4]int64
		want   float64
	}{
		{"long", [4]int64{1000, 2, 900, 90}, 10*3 + 2*15 + 900*0.3 + 90*3.75},
		{"long", [4]int64{200_000, 1, -1, -1}, 200_000*3 + 15},
		{"long", [4]int64{200_001, 1, 200_000, 1}, 22.5 + 200_000*0.6 + 3.75},
		{"long", [4]int64{10, 0, 900, 0}, 900 * 0.3},
		{"plain", [4]int64{100, 1, 60, 30}, 102},
		{"plain", [4]int64{-1, 5, -1, -1}, 10},
		{"openai/plain", [4]int64{1, 1}, 3},
		{"router/reseller/plain", [4]int64{1, 1}, 30},
		{"flash", [4]int64{1, 1}, 5},
		{"models/flash", [4]int64{1, 1}, 5},
		{"ranged", [4]int64{1000, 1, 1000}, 502},
		{"ranged", [4]int64{6000, 1, 1000}, 24_008},
		{"twice", [4]int64{3}, 6},
		{"twice", [4]int64{3, 1}, unpriced},
		{"rare", [4]int64{1, 1}, unpriced},
		{"plain-mini", [4]int64{1, 1}, unpriced},
		{"image", [4]int64{}, unpriced},
		{"search", [4]int64{1, 1}, unpriced},
		{"sample_spec", [4]int64{1, 1}, unpriced},
		{"$comment", [4]int64{1, 1}, unpriced},
	} {
		if cost, priced := l.Cost(c.model, usage(c.counts)); priced != (c.want != unpriced) || priced && math.Abs(cost-c.want) > 1e-6 {
			t.Errorf("%s %v costs %v (%t), want %v", c.model, c.counts, cost, priced, c.want)
		}
	}
	if l.Err() != nil {
		t.Errorf("a price that was not asked for gave %v", l.Err())
	}
	if _, priced := l.Cost("broken", usage([4]int64{1})); priced || l.Err() == nil || !strings.Contains(l.Err().Error(), `"broken": input_cost_per_token is "3 cents"`) {
		t.Errorf("a faulty price gave %t, %v", priced, l.Err())
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		``:                            "empty",
		`[]`:                          "want a JSON object",
		`null`:                        "no model a price",
		"{\n\"m\": {},\n}":            "line ",
		`{"m": {"input": 3}}`:         "no model a price",
		`{"input_cost_per_token": 3}`: "no model a price",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
