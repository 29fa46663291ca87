package store

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"iter"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

const minDigits = 4

// fullDigits is the length of an ID in hex.
const fullDigits = 2 * len(objects.ID{})

// Resolve returns the entry that a revision names: an ID or a unique prefix of
// one, an imported record's aka, SHARD, SHARD~N or SHARD@SEQ. A shard's name wins
// over a prefix, and a real ID over an aka. As from [Store.Log], an unverified record
// comes with an error.
func (s *View) Resolve(rev string) (*objects.Record, error) { return s.ResolveIn("", rev) }

// ResolveIn is [Store.Resolve] that looks for an ID in one shard only.
func (s *View) ResolveIn(shard, rev string) (*objects.Record, error) {
	r, found, err := s.lookUp(shard, rev)
	if r != nil || err != nil {
		return r, err
	}
	if len(found.entries) == 0 {
		found.entries = found.akas
	}
	if len(found.entries) == 0 {
		return nil, found.nothing(rev)
	}
	if err := unique(rev, len(found.entries)); err != nil {
		return nil, err
	}
	return verified(found.entries[0])
}

func unique(rev string, matches int) error {
	if matches > 1 {
		return fault.Invalid("%q is ambiguous: more than one object starts with it", rev).WithHint("give more digits")
	}
	return nil
}

// lookUp returns the record that rev names by its place, or else what its digits match.
func (s *View) lookUp(shard, rev string) (*objects.Record, *search, error) {
	j, err := s.provenJournal()
	if err != nil {
		return nil, nil, err
	}
	found := newSearch(rev)
	if found == nil || found.digits < fullDigits && !strings.HasPrefix(rev, "v1:") {
		r, err := s.resolvePlace(j, rev)
		if found == nil || !errors.Is(err, fault.ErrNotFound) {
			return r, nil, err
		}
	}
	var scopes []scope
	if shard == "" {
		if scopes, err = s.allScopes(j.State, func(string) bool { return true }); err != nil {
			return nil, nil, err
		}
	}
	last, err := s.scopeOf(j.State, cmp.Or(shard, journal.Shard))
	if err != nil {
		return nil, nil, err
	}
	for _, sc := range append(scopes, last) {
		if err := s.searchShard(s.checking(j, sc), found); err != nil || found.settled() {
			return nil, found, err
		}
	}
	return nil, found, nil
}

func (s *View) resolvePlace(known *replayed, rev string) (*objects.Record, error) {
	name, operator, number := rev, byte('~'), uint64(0)
	if i := strings.IndexAny(rev, "~@"); i >= 0 {
		var err error
		if name, operator = rev[:i], rev[i]; rev[i:] == "~" {
			number = 1
		} else if number, err = strconv.ParseUint(rev[i+1:], 10, 63); err != nil {
			name = ""
		}
	}
	if objects.CheckShardName(name) != nil {
		return nil, fault.Invalid("%.80q is not a revision: want an ID, at least %d of its digits, SHARD, SHARD~N or SHARD@SEQ", rev, minDigits)
	}
	sc, err := s.scopeOf(known.State, name)
	if err != nil {
		return nil, err
	}
	if number >= sc.to {
		return nil, fault.NotFound("there is no %s: the shard has %d entries", rev, sc.to)
	}
	if operator == '~' {
		number = sc.to - 1 - number
	}
	return s.recordAt(s.checking(known, sc), number)
}

// recordAt reads the next entry too, whose link vouches for the one asked for.
func (s *View) recordAt(sc scope, seq uint64) (*objects.Record, error) {
	sc.seqRange = seqRange{seq, min(seq+2, sc.to)}
	var damage error
	for r, err := range s.readScope(sc, &Query{NewestFirst: true, Match: func(r *objects.Record) bool { return r.Seq == seq }}) {
		if err == nil {
			return verified(r)
		}
		damage = err
	}
	return nil, damage
}

// search gathers the objects whose digests start with some digits.
type search struct {
	prefix objects.ID
	digits int
	// bodies holds the entries whose body matches.
	entries, akas, bodies []*objects.Record
	// damage is why some of what was searched could not be read.
	damage error
}

// newSearch returns nil unless rev is the start of an ID.
func newSearch(rev string) *search {
	digits := strings.TrimPrefix(rev, "v1:")
	if len(digits) < minDigits || len(digits) > fullDigits {
		return nil
	}
	prefix, err := objects.ParseID(digits + strings.Repeat("0", fullDigits-len(digits)))
	if err != nil {
		return nil
	}
	return &search{prefix: prefix, digits: len(digits)}
}

func (f *search) hex() string { return hex.EncodeToString(f.prefix[:])[:f.digits] }

func (f *search) matches(id objects.ID) bool {
	whole := f.digits / 2
	return bytes.Equal(id[:whole], f.prefix[:whole]) && (f.digits%2 == 0 || id[whole]>>4 == f.prefix[whole]>>4)
}

func (f *search) matchesAka(r *objects.Record) bool {
	if r.Aka == "" {
		return false
	}
	aka, err := objects.ParseID(r.Aka)
	return err == nil && f.matches(aka)
}

// settled reports whether looking further could not change the answer.
func (f *search) settled() bool {
	return len(f.entries) > 1 || f.digits == fullDigits && len(f.entries)+len(f.bodies) > 0
}

func (f *search) add(r *objects.Record) {
	switch {
	case f.matches(r.ID):
		f.entries = append(f.entries, r)
	case f.matches(r.BodyID) && len(f.bodies) < 2:
		f.bodies = append(f.bodies, r)
	// One record imported into two shards is still one match.
	case f.matchesAka(r) && (len(f.akas) == 0 || len(f.akas) == 1 && f.akas[0].Aka != r.Aka):
		f.akas = append(f.akas, r)
	}
}

func (f *search) nothing(rev string) error {
	if f.damage != nil {
		return fault.Damaged("%s was not found, but %w", rev, f.damage)
	}
	return fault.NotFound("no entry matches %q", rev).WithHint("list the entries with: dsm log --oneline")
}

// likeliestFirst puts off all but the newest entries of a range that ends the
// shard. That is the open pack, which costs more to read than all the indexes.
func likeliestFirst(ranges iter.Seq2[seqRange, error], end uint64) iter.Seq2[seqRange, error] {
	const newest = 128
	return func(yield func(seqRange, error) bool) {
		var later seqRange
		for r, err := range ranges {
			if r.to == end && r.to-r.from > newest {
				later, r = seqRange{r.from, end - newest}, seqRange{end - newest, end}
			}
			if !yield(r, err) {
				return
			}
		}
		yield(later, nil)
	}
}

// searchShard goes newest first. An entry's ID is written out in the next entry,
// so a block is hashed only if it or the block after it holds the digits, or it
// ends a range.
func (s *View) searchShard(sc scope, found *search) error {
	pick := func(index *pack.Index) ([]pack.Span, error) {
		return spansMentioning(index, found.prefix, found.digits)
	}
	d := s.decodingOf(sc, &Query{Match: func(r *objects.Record) bool {
		return found.matches(r.ID) || found.matches(r.BodyID) || found.matchesAka(r)
	}})
	// A longer needle would leave the fast path of bytes.Contains.
	digits := []byte(found.hex()[:min(found.digits, 24)])
	ranges := s.narrow(sc.shard, sc.seqRange, true, pick)
	if found.digits == fullDigits {
		ranges = likeliestFirst(ranges, sc.to)
	}
	var lines []byte
	var err error
	following, named := uint64(0), false
	for pc := range s.veiled(sc, s.fetch(sc.shard, ranges, true)) {
		if pc.err != nil {
			return pc.err
		}
		suspect := named || pc.want.to != following
		if following, named = pc.want.from, true; pc.damage == "" {
			lines, err = pc.block.Lines(lines)
			named = err != nil || bytes.Contains(lines, digits)
		}
		if !suspect && !named {
			continue
		}
		records, damage := s.sift(sc, &d.decodeAll([]piece{pc})[0], nil)
		if damage != nil && !errors.Is(damage, fault.ErrDamaged) {
			return damage
		}
		found.damage = cmp.Or(found.damage, damage)
		for _, r := range records {
			found.add(r)
		}
		if found.settled() {
			break
		}
	}
	return nil
}

// holdsID reports whether one of a shard's entries before a seq has an ID.
func (s *View) holdsID(shard string, before uint64, id objects.ID) (bool, error) {
	found := &search{prefix: id, digits: fullDigits}
	err := s.searchShard(scope{shard: shard, seqRange: seqRange{0, before}}, found)
	return len(found.entries) > 0, err
}
