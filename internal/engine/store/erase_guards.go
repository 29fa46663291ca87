package store

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// A reason gives searched text away as a whole word from minWord characters on,
// and from minSecret on wherever it stands.
const (
	minWord   = 4
	minSecret = 16
)

func reveals(reason, text string) bool {
	reason, text = strings.ToLower(reason), strings.ToLower(strings.TrimSpace(text))
	length := utf8.RuneCountInString(text)
	if length < minWord || length >= minSecret {
		return length >= minSecret && strings.Contains(reason, text)
	}
	first, _ := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text)
	for at := range reason {
		if rest, found := strings.CutPrefix(reason[at:], text); found {
			before, _ := utf8.DecodeLastRuneInString(reason[:at])
			after, _ := utf8.DecodeRuneInString(rest)
			if !oneWord(before, first) && !oneWord(last, after) {
				return true
			}
		}
	}
	return false
}

// oneWord reports whether two neighbours belong to one word. Scripts that put no
// space between words give no sign of that.
func oneWord(a, b rune) bool {
	spaced := func(r rune) bool {
		return (unicode.IsLetter(r) || unicode.IsDigit(r)) && !unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
	}
	return spaced(a) && spaced(b)
}

func labelHolds(e *objects.Entry, text string) bool {
	return strings.Contains(e.SessionID, text) || strings.Contains(e.Source, text) || strings.Contains(e.Type, text)
}

// Remainder is the error of an erasure that did all it could, and left something.
type Remainder struct{ error }

func (r Remainder) Unwrap() error { return r.error }

// Remains returns a [Remainder] if the plan leaves something that should go, or else nil.
func (plan *ErasurePlan) Remains() error {
	left := plan.left
	if n := plan.labelled; n > 0 {
		left = errors.Join(left, fault.Refused("the text stays in a label (session, source or type) of %d of the entries, and a label cannot be erased", n).
			WithHint("list them with: dsm log --session TEXT, or --source TEXT; and from now on give labels that name no one"))
	}
	if left == nil {
		return nil
	}
	return Remainder{left}
}
