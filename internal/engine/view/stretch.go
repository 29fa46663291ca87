package view

import (
	"fmt"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Stretch is some neighbouring entries of a shard.
type Stretch struct {
	Shard string
	// To is not included, and 0 means the shard's end.
	From, To uint64
	// Stamp is set if the entries are those of a closed pack, from which a part may be
	// derived. While it is the same and their signers count, reading them gives the same.
	Stamp objects.ID

	v           *View
	journal     *Replayed
	pack        chain.PackName
	fingerprint string
}

// HasParts reports whether a repository may have an index. A mirror has none: it is
// served to others, and may keep bodies that were erased.
func (v *View) HasParts() bool { return v.Memory.Dir != "" && v.MirrorFS == nil }

// Stretches divides a shard, in order. The last one runs to the end, and may be empty.
func (v *View) Stretches(shard string) ([]*Stretch, error) {
	whole := []*Stretch{{Shard: shard}}
	if !v.HasParts() || objects.Reserved(shard) {
		return whole, nil
	}
	known, err := v.provenJournal()
	if err != nil || known.Err() != nil {
		return whole, err
	}
	sc, err := v.ScopeOf(known.State, shard)
	if err != nil {
		return nil, err
	}
	l, err := v.Files.ListPacks(shard)
	if err != nil {
		return nil, err
	}
	var erased []verdict.Range
	if max(sc.erasedBelow, v.ErasersMark(shard).ErasedBelow(shard)) > 0 {
		full, err := v.RecentJournal()
		if err == nil {
			erased, err = v.Withheld(full.State, shard)
		}
		if err != nil {
			return nil, err
		}
	}
	var stretches []*Stretch
	rest, before := &Stretch{Shard: shard}, ""
	for i, p := range l.Closed {
		if p.First != rest.From || p.End > sc.To { // reading the rest says what is wrong
			break
		}
		st := &Stretch{Shard: shard, From: p.First, To: p.End, v: v, journal: known, pack: p, fingerprint: v.packFingerprint(p)}
		state := known.Shard(shard)
		claims := []journal.Mark{{Size: 1, Tip: state.First}, state.Reached}
		// Each append moves the pin. Reading the rest checks it there, since that starts an entry early.
		if sc.Pin.Size < p.End || i+1 < len(l.Closed) {
			claims = append(claims, journal.Mark{Size: sc.Pin.Size, Tip: sc.Pin.Tip})
		}
		// The pack before counts, since the first entry must follow its last.
		text := fmt.Appendf(nil, "%s %q %d %d %q %q %d", known.Identity.ID, shard, p.First, p.End, st.fingerprint, before, state.Truncations)
		for _, claim := range claims {
			if p.First < claim.Size && claim.Size <= p.End {
				text = fmt.Appendf(text, " %d %s", claim.Size, claim.Tip)
			}
		}
		for len(erased) > 0 && erased[0].Last < p.First {
			erased = erased[1:]
		}
		for j := 0; j < len(erased) && erased[j].First < p.End; j++ {
			text = fmt.Appendf(text, " erased %d %d", max(erased[j].First, p.First), min(erased[j].Last, p.End-1))
		}
		if st.fingerprint != "" {
			st.Stamp = objects.Sum(text)
		}
		stretches, rest.From, before = append(stretches, st), p.End, st.fingerprint
	}
	return append(stretches, rest), nil
}

// Counts reports whether a key, in hex, may sign a stamped stretch's entries up to a seq.
func (st *Stretch) Counts(key string, seq uint64) bool {
	if !st.journal.Identity.Signed {
		return key == ""
	}
	public, err := keys.ParsePublic(key)
	limit, _ := st.journal.Authority(public, st.Shard)
	return err == nil && seq < limit
}
