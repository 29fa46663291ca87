package store

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// A label can never be erased, so a recorder writes a pseudonym in place of one that
// holds an e-mail address, and keeps the text in the body's metadata. Bundles show
// labels, so the key stays in the home: without it a guess cannot be confirmed.
const (
	labelKeyFile    = unsharedDir + "/label-key"
	pseudonymPrefix = "hmac:"
	pseudonymBytes  = 16

	// ShadowedLabel goes before a label's name in metadata that has such a member already.
	ShadowedLabel = "label_"
)

type labelKey []byte

func (key labelKey) pseudonym(label string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(label))
	return pseudonymPrefix + hex.EncodeToString(mac.Sum(nil)[:pseudonymBytes])
}

// IsPseudonym reports whether a label has the form that [Store.Pseudonym] gives.
func IsPseudonym(label string) bool {
	return len(label) == len(pseudonymPrefix)+2*pseudonymBytes && strings.HasPrefix(label, pseudonymPrefix)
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

// Pseudonym returns a label as it is, or its keyed hash if it holds an e-mail
// address. The first such label makes the key, so no lock may be held.
func (s *Store) Pseudonym(label string) (string, error) {
	if !HoldsAddress(label) {
		return label, nil
	}
	key, err := s.readLabelKey()
	if err == nil && key == nil {
		err = s.locked(exclusive, "", func() (err error) {
			if key, err = s.readLabelKey(); err != nil || key != nil {
				return err
			}
			key = make(labelKey, sha256.Size)
			_, _ = rand.Read(key) // never fails
			return s.writeUnshared(labelKeyFile, key)
		})
	}
	if err == nil && !s.labelKeySynced.Load() { // its maker may have died before doing so
		err = disk.SyncDir(s.fs, unsharedDir)
		s.labelKeySynced.Store(err == nil)
	}
	if err != nil {
		return "", err
	}
	return key.pseudonym(label), nil
}

// readLabelKey returns nil if there is none.
func (s *View) readLabelKey() (key labelKey, err error) {
	err = s.readUnshared(labelKeyFile, &key)
	return key, err
}

// isPseudonymOf goes by the body, and so needs no key.
func isPseudonymOf(r *objects.Record, label, name, text string) bool {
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

// pseudonymsOf returns the labels that stand for text, as an entry's label of that name.
func (s *View) pseudonymsOf(name, text string, label func(*objects.Record) string) (labels []string, err error) {
	if !HoldsAddress(text) {
		return nil, nil
	}
	if s.mirror == nil {
		key, err := s.readLabelKey()
		if err != nil || key == nil {
			return nil, err
		}
		return []string{key.pseudonym(text)}, nil
	}
	for r, err := range s.Log("", Query{Match: func(r *objects.Record) bool { return isPseudonymOf(r, label(r), name, text) }}) {
		if err == nil && !slices.Contains(labels, label(r)) {
			labels = append(labels, strings.Clone(label(r)))
		} else if err != nil && !errors.Is(err, fault.ErrDamaged) { // which the query itself reports
			return nil, err
		}
	}
	return labels, nil
}

// Pseudonyms returns the labels that stand for text, as an entry's label of that name.
type Pseudonyms func(name, text string, label func(*objects.Record) string) ([]string, error)

// Alias has a query's session and source match their pseudonyms too.
func (q *Query) Alias(of Pseudonyms) (err error) {
	if q.sessionAliases == nil {
		q.sessionAliases, err = of("session_id", q.Session, func(r *objects.Record) string { return r.SessionID })
	}
	if q.sourceAliases == nil && err == nil {
		q.sourceAliases, err = of("source", q.Source, func(r *objects.Record) string { return r.Source })
	}
	return err
}

// InSession reports whether an entry is of the query's session, if it has one.
func (q *Query) InSession(e *objects.Entry) bool {
	return q.Session == "" || q.Session == e.SessionID || slices.Contains(q.sessionAliases, e.SessionID)
}

// SessionLabel returns the one label that the chosen entries of a session have, in
// the given shards or in all.
func (s *Store) SessionLabel(chosen Query, shards []string) (string, error) {
	session := chosen.Session
	if !HoldsAddress(session) {
		return session, nil
	}
	label := ""
	for r, err := range s.Log("", chosen) {
		if err != nil {
			return "", err
		} else if len(shards) > 0 && !slices.Contains(shards, r.Shard) {
			continue
		} else if label != "" && label != r.SessionID {
			return "", fault.Refused("the session was recorded under two labels, %s and %s, and a bundle is of one", label, r.SessionID).
				WithHint("bundle each by itself: name the one that starts with %s, or narrow the choice with --shard, --since and --until", pseudonymPrefix)
		}
		label = r.SessionID
	}
	if label == "" {
		return session, nil
	}
	return strings.Clone(label), nil
}
