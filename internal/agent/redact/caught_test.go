package redact

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// draws is how many secrets of each kind a form is given.
const draws = 20

const alphanumeric = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

func draw(rng *rand.Rand, alphabet string, n int) string {
	out := make([]byte, n)
	for i := range out {
		out[i] = alphabet[rng.IntN(len(alphabet))]
	}
	return string(out)
}

func drawWord(rng *rand.Rand) string {
	words := strings.Fields("dragon monkey sunshine princess football shadow autumn chocolate liverpool butterfly pepper maverick")
	return words[rng.IntN(len(words))]
}

// makers make up the secrets of each slot of a form. None has a service's prefix, so
// each must be found by what stands around it.
var makers = map[string]map[string]func(*rand.Rand) string{
	"«password»": {
		"password, a word":          drawWord,
		"password, word and digits": func(rng *rand.Rand) string { return drawWord(rng) + draw(rng, "0123456789", 1+rng.IntN(4)) },
		"password, generated":       func(rng *rand.Rand) string { return draw(rng, alphanumeric, 10+rng.IntN(12)) },
		"password, with signs": func(rng *rand.Rand) string {
			return draw(rng, alphanumeric, 1) + draw(rng, alphanumeric+"!@#%^*_-+.!@#%^*", 10+rng.IntN(8)) + draw(rng, alphanumeric, 1)
		},
	},
	"«key»": {
		"key, hex":    func(rng *rand.Rand) string { return draw(rng, "0123456789abcdef", 32+8*rng.IntN(5)) },
		"key, base62": func(rng *rand.Rand) string { return draw(rng, alphanumeric, 24+rng.IntN(24)) },
		"key, base64": func(rng *rand.Rand) string {
			raw := make([]byte, 24+rng.IntN(24))
			for i := range raw {
				raw[i] = byte(rng.Uint32())
			}
			return base64.StdEncoding.EncodeToString(raw)
		},
		"key, UUID": func(rng *rand.Rand) string {
			h := draw(rng, "0123456789abcdef", 32)
			return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
		},
	},
}

// isLeft reports whether five characters in a row of a secret are left of it.
func isLeft(secret, form, stored string) bool {
	for i := 0; i+5 <= len(secret); i++ {
		if part := secret[i : i+5]; strings.Contains(stored, part) && !strings.Contains(form, part) {
			return true
		}
	}
	return false
}

type share struct{ caught, all int }

func (s share) percent() float64 { return 100 * float64(s.caught) / float64(s.all) }

// TestShareOfSecretsCaught puts made-up secrets in the forms of testdata. A file has
// sections that start with "== ", and forms with a blank line between them.
func TestShareOfSecretsCaught(t *testing.T) {
	for set, atLeast := range map[string]float64{"tuning": 90, "later": 75} {
		shares, rng := map[string]share{}, rand.New(rand.NewPCG(1, 2))
		for _, section := range strings.Split(string(must(os.ReadFile("testdata/"+set+".txt"))), "\n== ")[1:] {
			group, forms, _ := strings.Cut(section, "\n")
			for form := range strings.SplitSeq(strings.Trim(forms, "\n"), "\n\n") {
				for kind, caught := range measure(t, rng, group, form) {
					for _, name := range []string{"all", "form: " + group, kind} {
						shares[name] = share{shares[name].caught + caught, shares[name].all + draws}
					}
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(shares)) {
			t.Logf("%s: %s: %d of %d (%.1f%%)", set, name, shares[name].caught, shares[name].all, shares[name].percent())
		}
		if shares["all"].percent() < atLeast {
			t.Errorf("%s: under %v%% were caught", set, atLeast)
		}
	}
}

// measure returns how many secrets of each kind are caught in a form.
func measure(t *testing.T, rng *rand.Rand, group, form string) map[string]int {
	slot, member := "«key»", "stdout"
	if !strings.Contains(form, slot) {
		slot = "«password»"
	}
	if group == "command" {
		member = "command"
	}
	caught, missed := map[string]int{}, ""
	for _, kind := range slices.Sorted(maps.Keys(makers[slot])) {
		caught[kind] = 0
		example := ""
		for range draws {
			secret := makers[slot][kind](rng)
			stored, _ := Redactor{}.Apply(append(jsonx.Quote([]byte(`{"`+member+`":`), strings.ReplaceAll(form, slot, secret)), '}'))
			if isLeft(secret, form, string(stored)) {
				example = secret
			} else {
				caught[kind]++
			}
		}
		if example != "" {
			missed += fmt.Sprintf(" %d like %s", draws-caught[kind], example)
		}
	}
	if *show > 0 && missed != "" {
		t.Logf("%q missed%s", form, missed)
	}
	return caught
}
