// Package price works out what a model call cost, from a price file in LiteLLM's
// format. Prices go stale, so none is built in.
package price

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// MaxFile bounds a price file. LiteLLM's own has about 6 MB.
const MaxFile = 64 << 20

// The kinds of token that have a rate.
const (
	uncached = iota
	output
	cacheRead
	cacheWrite
	kinds
)

var rateNames = [kinds]string{"input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost", "cache_creation_input_token_cost"}

// tier has the rates, for one token, that hold for all of a call whose prompt is
// longer than above. A rate that is nil is that of the tier below.
type tier struct {
	above float64
	rates [kinds]*float64
	// alone says that the tiers below do not count.
	alone bool
}

// List is a price file. It is not safe for concurrent use.
type List struct {
	// models are read when they are asked for, so that a fault in one of thousands
	// that were never used stops nothing.
	models map[string]json.RawMessage
	read   map[string][]tier
	err    error
}

// Parse reads a price file: an object with a member for each model.
func Parse(text []byte) (*List, error) {
	l := &List{read: map[string][]tier{}}
	// As in LiteLLM, the last of two members with one name counts. The strict reader says where a fault is.
	if err := json.Unmarshal(text, &l.models); err != nil {
		return nil, cmp.Or[error](input.DecodeKnown(text, &l.models), fault.Invalid("%w", err))
	}
	delete(l.models, "sample_spec") // the file's legend, with prices of 0
	for _, entry := range l.models {
		if tiers, err := parseTiers(entry); len(tiers) > 0 || err != nil {
			return l, nil
		}
	}
	return nil, fault.Invalid("it gives no model a price").
		WithHint(`write it as LiteLLM does: {"MODEL": {"input_cost_per_token": 3e-6, "output_cost_per_token": 1.5e-5}}`)
}

// Err returns the first fault in a price that was asked for.
func (l *List) Err() error { return l.err }

// Cost returns what the known counts of a call cost. It reports false if the file
// lacks the model, or a rate that the call needs.
func (l *List) Cost(model string, u *shape.Usage) (cost float64, priced bool) {
	tiers, known := l.read[model]
	if !known {
		tiers = l.find(model)
		l.read[strings.Clone(model)] = tiers
	}
	var tokens [kinds]float64
	for kind, count := range u.Counts() {
		if *count != nil {
			tokens[kind] = float64(**count)
		}
	}
	cached := tokens[cacheRead] + tokens[cacheWrite]
	prompt := max(tokens[uncached], cached)
	tokens[uncached] = prompt - cached

	var rates [kinds]*float64
	for i := 0; i < len(tiers) && prompt > tiers[i].above; i++ {
		if tiers[i].alone {
			rates = [kinds]*float64{}
		}
		for kind, rate := range tiers[i].rates {
			rates[kind] = cmp.Or(rate, rates[kind])
		}
	}
	// A provider that names no price for its cache bills those tokens as any other input.
	rates[cacheRead], rates[cacheWrite] = cmp.Or(rates[cacheRead], rates[uncached]), cmp.Or(rates[cacheWrite], rates[uncached])
	for kind, rate := range rates {
		if rate != nil {
			cost += *rate * tokens[kind]
		} else if tokens[kind] > 0 {
			return 0, false
		}
	}
	return cost, len(tiers) > 0
}

// makers are the prefixes under which the file lists a model at its maker's own prices.
// A reseller's entry is taken only where the model's name asks for it.
var makers = []string{"anthropic", "openai", "gemini", "xai", "mistral", "deepseek", "moonshot", "zai", "minimax"}

// find tries the name as it is and with each leading part dropped in turn, as in
// openai/gpt-5 or models/gemini-2.5-pro, and then under a maker's prefix.
func (l *List) find(model string) []tier {
	names := []string{model}
	for _, rest, more := strings.Cut(model, "/"); more; _, rest, more = strings.Cut(rest, "/") {
		names = append(names, rest)
	}
	for _, maker := range makers {
		names = append(names, maker+"/"+names[strings.Count(model, "/")])
	}
	for _, name := range names {
		if entry, listed := l.models[name]; listed {
			tiers, err := parseTiers(entry)
			if err != nil && l.err == nil {
				l.err = fault.Invalid("the price of %.80q: %w", name, err)
			}
			return tiers
		}
	}
	return nil
}

// parseTiers returns a model's tiers, the lowest first, or none if it has no price by the token.
func parseTiers(entry json.RawMessage) ([]tier, error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(entry, &members) != nil {
		return nil, nil //nolint:nilerr // such as a comment, or a $schema
	}
	tiers, err := rangedTiers(members["tiered_pricing"])
	if len(tiers) == 0 && err == nil {
		tiers, err = namedTiers(members)
	}
	slices.SortStableFunc(tiers, func(a, b tier) int { return cmp.Compare(a.above, b.above) })
	return tiers, err
}

// rangedTiers reads a list in which each tier has its range of prompt sizes and all its rates.
func rangedTiers(list json.RawMessage) (tiers []tier, _ error) {
	var ranged []map[string]json.RawMessage
	_ = json.Unmarshal(list, &ranged) // the member also prices searches, in another form
	for _, members := range ranged {
		var bounds []float64
		named, err := namedTiers(members)
		if err != nil {
			return nil, err
		} else if json.Unmarshal(members["range"], &bounds) == nil && len(bounds) == 2 && len(named) == 1 {
			if named[0].alone = true; bounds[0] > 0 {
				named[0].above = bounds[0]
			}
			tiers = append(tiers, named...)
		}
	}
	return tiers, nil
}

// namedTiers reads the rates, and those with a name such as input_cost_per_token_above_200k_tokens.
func namedTiers(members map[string]json.RawMessage) (tiers []tier, _ error) {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		base, size, tiered := strings.Cut(name, "_above_")
		t, kind := tier{above: -1}, slices.Index(rateNames[:], base)
		if tiered {
			t.above, tiered = parseSize(size)
		}
		if kind < 0 || size != "" && !tiered || string(members[name]) == "null" {
			continue
		}
		// LiteLLM takes a number in quotes too.
		rate, err := strconv.ParseFloat(strings.Trim(string(members[name]), `"`), 64)
		if err != nil || !(rate >= 0) || math.IsInf(rate, 0) {
			return nil, fmt.Errorf("%s is %.40s, and not a number of 0 or more", name, members[name])
		}
		t.rates[kind] = &rate
		tiers = append(tiers, t)
	}
	return merged(tiers), nil
}

// merged joins the tiers that start at one size.
func merged(tiers []tier) (joined []tier) {
	for _, t := range tiers {
		at := slices.IndexFunc(joined, func(other tier) bool { return other.above == t.above })
		if at < 0 {
			joined = append(joined, t)
			continue
		}
		for kind, rate := range t.rates {
			joined[at].rates[kind] = cmp.Or(rate, joined[at].rates[kind])
		}
	}
	return joined
}

// parseSize reads "200k_tokens". Other endings are of batches, priorities and how long a cache lasts.
func parseSize(text string) (float64, bool) {
	digits, isSize := strings.CutSuffix(text, "_tokens")
	size, err := strconv.ParseUint(strings.Replace(digits, "k", "000", 1), 10, 53)
	return float64(size), isSize && err == nil
}
