package memory

import (
	"hash/maphash"
	"math"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// The ways to name a record, in the order in which a reference tries them.
const (
	byID = iota
	byAka
	bySourceID
	namings
)

// catalog is what the verifying pass keeps of each memory record: its seq, and
// 32-bit keys of its names and links. A million records would not fit in memory,
// but these do. A key only points to candidates, which are then read and compared.
// The seeds are secret, so no trail can be made to collide.
type catalog struct {
	seeds [namings]maphash.Seed
	// A record's ordinal is its place in seqs. Its links end at linkEnds[ordinal].
	seqs     []uint32
	linkEnds []uint32
	links    []uint32
	// names holds key<<32 | ordinal, and is sorted once the pass is over. It is
	// split by the key's first byte, since growing one slice would hold it twice.
	names [256][]uint64
}

func newCatalog() *catalog {
	return &catalog{seeds: [namings]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()}}
}

func (x *catalog) idKey(id objects.ID) uint32 { return uint32(maphash.Bytes(x.seeds[byID], id[:])) }

func (x *catalog) key(naming int, name string) uint32 {
	if naming != bySourceID {
		if id, err := objects.ParseID(name); err == nil {
			return uint32(maphash.Bytes(x.seeds[naming], id[:]))
		}
	}
	return uint32(maphash.String(x.seeds[naming], name))
}

func (x *catalog) add(r *objects.Record) error {
	if !shape.IsMemory(r.Type) {
		return nil
	}
	if max(r.Seq, uint64(len(x.links)+len(r.Links))) >= math.MaxUint32 {
		return fault.Invalid("shard %q is past the limit of 2^32 entries or links that can be explained", r.Shard)
	}
	name := func(key uint32) { x.names[key>>24] = append(x.names[key>>24], uint64(key)<<32|uint64(len(x.seqs))) }
	aka, sourceID := otherNames(r)
	if name(x.idKey(r.ID)); aka != "" {
		name(x.key(byAka, aka))
	}
	if sourceID != "" {
		name(x.key(bySourceID, sourceID))
	}
	for _, link := range r.Links {
		x.links = append(x.links, x.idKey(link))
	}
	x.seqs, x.linkEnds = append(x.seqs, uint32(r.Seq)), append(x.linkEnds, uint32(len(x.links)))
	return nil
}

// finish readies the catalog for look-ups.
func (x *catalog) finish() {
	for _, names := range x.names {
		slices.Sort(names)
	}
}

// appendCandidates appends the ordinals of the first records that have a key. Of
// several that share a name the first counts, so a few are enough.
func (x *catalog) appendCandidates(ordinals []uint32, key uint32) []uint32 {
	const enough = 8
	names := x.names[key>>24]
	at, _ := slices.BinarySearch(names, uint64(key)<<32)
	for _, name := range names[at:min(at+enough, len(names))] {
		if uint32(name>>32) != key {
			break
		}
		ordinals = append(ordinals, uint32(name))
	}
	return ordinals
}

// holds reports whether the verifying pass saw this very entry at its seq.
func (x *catalog) holds(r *objects.Record) bool {
	return slices.ContainsFunc(x.appendCandidates(nil, x.idKey(r.ID)), func(ordinal uint32) bool { return uint64(x.seqs[ordinal]) == r.Seq })
}

// reach returns the sorted seqs of some records and of all that they link to,
// through so many levels. It passes over those in taken, and adds to it.
func (x *catalog) reach(level []uint32, levels int, taken map[uint32]bool) (seqs []uint64) {
	for ; len(level) > 0 && levels >= 0; levels-- {
		var next []uint32
		for _, ordinal := range level {
			if taken[ordinal] {
				continue
			}
			taken[ordinal], seqs = true, append(seqs, uint64(x.seqs[ordinal]))
			start := uint32(0)
			if ordinal > 0 {
				start = x.linkEnds[ordinal-1]
			}
			for _, link := range x.links[start:x.linkEnds[ordinal]] {
				next = x.appendCandidates(next, link)
			}
		}
		level = next
	}
	slices.Sort(seqs)
	return seqs
}
