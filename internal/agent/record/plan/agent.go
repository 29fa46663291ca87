package plan

import (
	"bytes"
	"encoding/hex"
	"slices"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

// Tag is what an entry keeps of an idempotency key. The zero Tag is none.
type Tag [12]byte

const tagMember = "idempotency"

// TagFor returns the tag of a key that an agent uses in a shard.
func TagFor(agent, shard, key string) Tag {
	if key == "" {
		return Tag{}
	}
	sum := objects.Sum(append(append(append(append(append(make([]byte, 0, 192), agent...), 0), shard...), 0), key...))
	return Tag(sum[:])
}

// TagIn returns the tag in an entry's metadata.
func TagIn(metadata []byte) (tag Tag) {
	if value := tagValue(metadata); len(value) == 2*len(tag)+2 {
		if _, err := hex.Decode(tag[:], value[1:len(value)-1]); err != nil {
			return Tag{}
		}
	}
	return tag
}

// tagValue need not parse metadata that ends with the tag, as [Tag.On] leaves it.
func tagValue(metadata []byte) []byte {
	const name, size = `,"` + tagMember + `":`, 2*len(Tag{}) + len(`""`)
	if at := len(metadata) - size - 1; at > 0 && bytes.HasSuffix(metadata[:at], []byte(name)) && metadata[at] == '"' && bytes.HasSuffix(metadata, []byte(`"}`)) {
		return metadata[at : at+size]
	}
	return jsonx.Member(metadata, tagMember)
}

// On returns metadata with the tag, and with none that its sender put there.
func (t Tag) On(metadata []byte) []byte {
	object := jsonx.Object(metadata)
	if jsonx.Member(metadata, tagMember) != nil {
		object = nil
		_ = jsonx.Members(metadata, func(name, value []byte) { // it has just been read
			if string(name) == tagMember {
				name = []byte("sent_" + tagMember)
			}
			object = object.Add(string(name), value)
		})
	}
	if t == (Tag{}) {
		return object
	}
	return object.With(tagMember, append(hex.AppendEncode(append(make([]byte, 0, 2*len(t)+2), '"'), t[:]), '"'))
}

// SignedBy returns the test of whether an entry was signed with one of an agent's keys.
func SignedBy(s *store.Store, agent string) (func(*objects.Record) bool, error) {
	journal, err := s.Reader().QuickJournal()
	if err != nil {
		return nil, err
	}
	own := []string{""} // which an entry has only where none is signed
	for _, key := range journal.Keys {
		if key.Agent == agent {
			own = append(own, key.Public.String())
		}
	}
	return func(r *objects.Record) bool { return slices.Contains(own, r.Key) }, nil
}
