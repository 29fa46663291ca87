package fleet

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/keys"
)

// MaxKeysFile is the size of the largest file of keys that is read, in bytes.
const MaxKeysFile = 16 << 20

// Key is a trusted key, with the name of the machine that has it if that is known.
type Key struct {
	Public  keys.Public `json:"key"`
	Machine string      `json:"machine,omitempty"`
}

// Absence says that no repository rests on the key.
func (k Key) Absence() string {
	absence := fmt.Sprintf("no repository that was read rests on the key %s", k.Public)
	if k.Machine == "" {
		return absence
	}
	return k.Machine + ": " + absence
}

// Keys are those that a verifier trusts.
type Keys []Key

// ParseKeys reads a key a line. A machine's name may follow it, as it is or else in a comment.
func ParseKeys(text []byte) (list Keys, _ error) {
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(text)) // files that were joined have a mark each
	for i, line := range strings.Split(lines, "\n") {
		line, comment, _ := strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if strings.Contains(line, "PRIVATE KEY") {
			return nil, fault.Invalid("line %d starts a private key, which should stay on its machine", i+1).WithHint("list what dsm key show prints there")
		}
		public, err := keys.ParsePublic(words[0])
		if err != nil {
			return nil, fault.Invalid("line %d: %w", i+1, err).WithHint("start each line with what dsm key show prints, and put the machine's name after it")
		}
		if slices.ContainsFunc(words[1:], endsInKey) || slices.ContainsFunc(strings.Fields(comment), func(word string) bool { return len(word) > len(words[0]) && endsInKey(word) }) {
			return nil, fault.Invalid("line %d has more than one key", i+1).WithHint("give each key a line of its own")
		}
		name := cmp.Or(strings.Join(words[1:], " "), strings.Join(strings.Fields(comment), " "))
		list = append(list, Key{public, strings.ToValidUTF8(name, "\ufffd")})
	}
	if len(list) == 0 {
		return nil, fault.Invalid("it holds no key").WithHint("add each machine's with: dsm key show >> FILE")
	}
	return list, nil
}

// endsInKey is true also of a name that a key has joined, when it was added to a file with no last newline.
func endsInKey(word string) bool {
	_, err := keys.ParsePublic(word[max(0, len(word)-hex.EncodedLen(len(keys.Public{}))):])
	return err == nil
}

// With adds keys that have no name.
func (list Keys) With(given []keys.Public) Keys {
	for _, public := range given {
		list = append(slices.Clip(list), Key{Public: public})
	}
	return list
}

// Publics returns the keys alone.
func (list Keys) Publics() (publics []keys.Public) {
	for _, key := range list {
		publics = append(publics, key.Public)
	}
	return publics
}

// machine returns the name that goes with the latest key of a lineage that has one.
func (list Keys) machine(lineage []keys.Public) string {
	for _, public := range slices.Backward(lineage) {
		if at := slices.IndexFunc(list, func(key Key) bool { return key.Public == public && key.Machine != "" }); at >= 0 {
			return list[at].Machine
		}
	}
	return ""
}

// without returns the keys that are not used, each once.
func (list Keys) without(used []keys.Public) Keys {
	seen, rest := map[keys.Public]bool{}, Keys{}
	for _, public := range used {
		seen[public] = true
	}
	for _, key := range list {
		if !seen[key.Public] {
			seen[key.Public], rest = true, append(rest, key)
		}
	}
	return rest
}

// vouchFor returns the lineage of a journal, and fails unless one of the keys is in it.
func (list Keys) vouchFor(replay func() (*view.Replayed, error)) ([]keys.Public, error) {
	known, err := replay()
	if err != nil {
		return nil, err
	} else if known.Identity.ID.IsZero() {
		return nil, known.Err()
	}
	if _, distrust := view.TrustIn(known.State, list.Publics()); distrust != nil {
		return nil, fault.Refused("not read: %s", distrust.Message).WithHint("%s", distrust.Hint)
	}
	return known.Lineage(), nil
}
