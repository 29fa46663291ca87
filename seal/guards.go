package seal

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

func needReason(what, reason string) error {
	if strings.TrimSpace(reason) == "" {
		return fault.Invalid("%s needs a reason, which stays on record", what).WithHint("add --reason TEXT")
	}
	return store.CheckReason(reason)
}

func (sel *EraseOptions) checkReason(who *subject) error {
	if err := needReason("an erasure", sel.Reason); err != nil {
		return err
	}
	if who != nil && (who.Mentions(sel.Reason) || slices.ContainsFunc(sel.Subjects, sel.reasonHashes)) ||
		reveals(sel.Reason, sel.Grep) || view.HoldsAddress(sel.Session) && reveals(sel.Reason, sel.Session) {
		return fault.Invalid("the reason holds the text that is being erased, and a reason can never be erased").
			WithHint("give one without it, such as a ticket's number")
	}
	return nil
}

// reasonHashes reports whether the reason has the start of a text's SHA-256, which would confirm a guess.
func (sel *EraseOptions) reasonHashes(text string) bool {
	return slices.ContainsFunc([]string{text, text + "\n", strings.ToLower(text)}, func(hashed string) bool {
		sum := objects.Sum([]byte(hashed))
		return strings.Contains(strings.ToLower(sel.Reason), hex.EncodeToString(sum[:4]))
	})
}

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

// bodyHolds looks for text wherever a body can hold it, which is further than a
// log's filter looks: a secret must not survive in base64 or in an imported line.
func bodyHolds(r *objects.Record, text string) bool {
	if chain.HoldsText(r.RawBody, text) || chain.HoldsText(r.Content, text) || chain.HoldsText([]byte(r.Original), text) {
		return true
	}
	encoded, _ := jsonx.String(r.Content)
	if r.Encoding != objects.Base64 {
		return false
	}
	captured, _ := base64.StdEncoding.DecodeString(encoded) // as far as it goes
	return bytes.Contains(captured, []byte(text))
}
