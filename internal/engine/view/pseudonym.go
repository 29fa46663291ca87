package view

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/objects"
)

// A label can never be erased, so a recorder writes a pseudonym in place of one that
// holds an e-mail address, and keeps the text in the body's metadata. Bundles show
// labels, so the key stays in the home: without it a guess cannot be confirmed.
const (
	LabelKeyFile    = chain.UnsharedDir + "/label-key"
	PseudonymPrefix = "hmac:"
	pseudonymBytes  = 16

	// ShadowedLabel goes before a label's name in metadata that has such a member already.
	ShadowedLabel = "label_"
)

// LabelKey is the secret under which pseudonyms are made.
type LabelKey []byte

// Pseudonym returns what stands for a label.
func (key LabelKey) Pseudonym(label string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(label))
	return PseudonymPrefix + hex.EncodeToString(mac.Sum(nil)[:pseudonymBytes])
}

// IsPseudonym reports whether a label has the form that [store.Store.Pseudonym] gives.
func IsPseudonym(label string) bool {
	return len(label) == len(PseudonymPrefix)+2*pseudonymBytes && strings.HasPrefix(label, PseudonymPrefix)
}

// HoldsAddress reports whether text has an e-mail address in it. A version, as in
// tool@1.2, is none, since a domain's last part is letters.
func HoldsAddress(text string) bool {
	for {
		before, after, found := strings.Cut(text, "@")
		if !found {
			return false
		}
		last, _ := utf8.DecodeLastRuneInString(before)
		domain := after[:len(after)-len(strings.TrimLeftFunc(after, func(r rune) bool { return isAlphanumeric(r) || r == '.' || r == '-' }))]
		if (isAlphanumeric(last) || strings.ContainsRune(`_+-"`, last)) && slices.ContainsFunc(strings.Split(domain, ".")[1:], startsAsTopLevel) {
			return true
		}
		text = after
	}
}

func isAlphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// startsAsTopLevel allows for what follows an address, as in a@example.com-42.
func startsAsTopLevel(part string) bool {
	return utf8.RuneCountInString(part)-utf8.RuneCountInString(strings.TrimLeftFunc(part, unicode.IsLetter)) >= 2
}

// ReadLabelKey returns nil if there is none.
func ReadLabelKey(files *chain.Files) (key LabelKey, err error) {
	err = files.ReadUnshared(LabelKeyFile, &key)
	return key, err
}

// IsPseudonymOf goes by the body, and so needs no key.
func IsPseudonymOf(r *objects.Record, label, name, text string) bool {
	if !IsPseudonym(label) {
		return false
	}
	member := jsonx.Member(r.Metadata, ShadowedLabel+name)
	if member == nil {
		member = jsonx.Member(r.Metadata, name)
	}
	kept, _ := jsonx.String(member)
	return kept == text
}

// PseudonymsOf returns the labels that stand for text, as an entry's label of that name.
func (v *View) PseudonymsOf(name, text string, label func(*objects.Record) string) (labels []string, err error) {
	if !HoldsAddress(text) {
		return nil, nil
	}
	if v.MirrorFS == nil {
		key, err := ReadLabelKey(v.Files)
		if err != nil || key == nil {
			return nil, err
		}
		return []string{key.Pseudonym(text)}, nil
	}
	for r, err := range v.Log("", chain.Query{Match: func(r *objects.Record) bool { return IsPseudonymOf(r, label(r), name, text) }}) {
		if err == nil && !slices.Contains(labels, label(r)) {
			labels = append(labels, strings.Clone(label(r)))
		} else if err != nil && !errors.Is(err, fault.ErrDamaged) { // which the query itself reports
			return nil, err
		}
	}
	return labels, nil
}
