package view

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"iter"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

const minDigits = 4

// Resolve returns the entry that a revision names: an ID or a unique prefix of
// one, an imported record's aka, SHARD, SHARD~N or SHARD@SEQ. A shard's name wins
// over a prefix, and a real ID over an aka. As from [store.Store.Log], an unverified record
// comes with an error.
func (v *View) Resolve(rev string) (*objects.Record, error) { return v.ResolveIn("", rev) }

// ResolveIn is [store.Store.Resolve] that looks for an ID in one shard only.
func (v *View) ResolveIn(shard, rev string) (*objects.Record, error) {
	r, found, err := v.lookUp(shard, rev)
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
func (v *View) lookUp(shard, rev string) (*objects.Record, *search, error) {
	j, err := v.provenJournal()
	if err != nil {
		return nil, nil, err
	}
	found := newSearch(rev)
	if found == nil || found.digits < chain.FullDigits && !strings.HasPrefix(rev, "v1:") {
		r, err := v.resolvePlace(j, rev)
		if found == nil || !errors.Is(err, fault.ErrNotFound) {
			return r, nil, err
		}
	}
	var scopes []Scope
	if shard == "" {
		if scopes, err = v.AllScopes(j.State, func(string) bool { return true }); err != nil {
			return nil, nil, err
		}
	}
	last, err := v.ScopeOf(j.State, cmp.Or(shard, journal.Shard))
	if err != nil {
		return nil, nil, err
	}
	for _, sc := range append(scopes, last) {
		if err := v.searchShard(v.checking(j, sc), found); err != nil || found.settled() {
			return nil, found, err
		}
	}
	return nil, found, nil
}

func (v *View) resolvePlace(known *Replayed, rev string) (*objects.Record, error) {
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
	sc, err := v.ScopeOf(known.State, name)
	if err != nil {
		return nil, err
	}
	if number >= sc.To {
		return nil, fault.NotFound("there is no %s: the shard has %d entries", rev, sc.To)
	}
	if operator == '~' {
		number = sc.To - 1 - number
	}
	return v.RecordAt(v.checking(known, sc), number)
}

// RecordAt reads the next entry too, whose link vouches for the one asked for.
func (v *View) RecordAt(sc Scope, seq uint64) (*objects.Record, error) {
	sc.Span = seqs.Span{From: seq, To: min(seq+2, sc.To)}
	var damage error
	for r, err := range v.ReadScope(sc, &chain.Query{NewestFirst: true, Match: func(r *objects.Record) bool { return r.Seq == seq }}) {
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
	if len(digits) < minDigits || len(digits) > chain.FullDigits {
		return nil
	}
	prefix, err := objects.ParseID(digits + strings.Repeat("0", chain.FullDigits-len(digits)))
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
	return len(f.entries) > 1 || f.digits == chain.FullDigits && len(f.entries)+len(f.bodies) > 0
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
func likeliestFirst(ranges iter.Seq2[seqs.Span, error], end uint64) iter.Seq2[seqs.Span, error] {
	const newest = 128
	return func(yield func(seqs.Span, error) bool) {
		var later seqs.Span
		for r, err := range ranges {
			if r.To == end && r.To-r.From > newest {
				later, r = seqs.Span{From: r.From, To: end - newest}, seqs.Span{From: end - newest, To: end}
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
func (v *View) searchShard(sc Scope, found *search) error {
	pick := func(index *pack.Index) ([]pack.Span, error) {
		return chain.SpansMentioning(index, found.prefix, found.digits)
	}
	d := v.decodingOf(sc, &chain.Query{Match: func(r *objects.Record) bool {
		return found.matches(r.ID) || found.matches(r.BodyID) || found.matchesAka(r)
	}})
	// A longer needle would leave the fast path of bytes.Contains.
	digits := []byte(found.hex()[:min(found.digits, 24)])
	ranges := v.Files.Narrow(sc.Shard, sc.Span, true, pick)
	if found.digits == chain.FullDigits {
		ranges = likeliestFirst(ranges, sc.To)
	}
	var lines []byte
	var err error
	following, named := uint64(0), false
	for pc := range v.veiled(sc, v.Files.Fetch(sc.Shard, ranges, true)) {
		if pc.Err != nil {
			return pc.Err
		}
		suspect := named || pc.Want.To != following
		if following, named = pc.Want.From, true; pc.Damage == "" {
			lines, err = pc.Block.Lines(lines)
			named = err != nil || bytes.Contains(lines, digits)
		}
		if !suspect && !named {
			continue
		}
		if len(lines) >= room.Large {
			lines = nil // not to hold it twice
		}
		records, damage := v.sift(sc, &d.DecodeAll([]chain.Piece{pc})[0], nil)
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

// HoldsID reports whether one of a shard's entries before a seq has an ID.
func (v *View) HoldsID(shard string, before uint64, id objects.ID) (bool, error) {
	found := &search{prefix: id, digits: chain.FullDigits}
	err := v.searchShard(Scope{Shard: shard, Span: seqs.Span{From: 0, To: before}}, found)
	return len(found.entries) > 0, err
}
