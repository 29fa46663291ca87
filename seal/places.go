package seal

import (
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// PlaceKind says why an erasure left something, or did not read it.
type PlaceKind string

// Where something that was picked remains.
const (
	InLabel          PlaceKind = "label"
	InShardName      PlaceKind = "shard_name"
	InReservedShard  PlaceKind = "reserved_shard"
	InKeptEntry      PlaceKind = "kept_entry"
	InKeptQuarantine PlaceKind = "kept_quarantine"
	InAttachment     PlaceKind = "attachment"
	InHookNote       PlaceKind = "hook_note"
	InUnfinished     PlaceKind = "unfinished"
)

// What was not searched.
const (
	InPrunedShard      PlaceKind = "pruned_shard"
	InDamage           PlaceKind = "damage"
	InTornStart        PlaceKind = "torn_start"
	InOpaqueBody       PlaceKind = "opaque_body"
	InOpaqueAttachment PlaceKind = "opaque_attachment"
)

// InLongerWord is what was spared.
const InLongerWord PlaceKind = "longer_word"

// Describe returns the kind in words.
func (k PlaceKind) Describe() string {
	switch k {
	case InLabel:
		return "labels (session, source or type), which cannot be erased"
	case InShardName:
		return "the name of a shard, which cannot be erased"
	case InReservedShard:
		return "entries of a reserved shard, which cannot be erased"
	case InKeptEntry:
		return "entries that a hold or a least age keeps"
	case InAttachment:
		return "attachments that could not be removed"
	case InHookNote:
		return "paths in a hook's notes on a session"
	case InUnfinished:
		return "what a failure kept the erasure from finishing"
	case InPrunedShard:
		return "a pruned shard, of which no sound archive is at hand"
	case InDamage:
		return "the damaged part of a shard"
	case InKeptQuarantine:
		return "quarantined data that a hold keeps"
	case InTornStart:
		return "the unfinished first write to a shard"
	case InLongerWord:
		return "entries that have the text only within a longer word or address"
	case InOpaqueBody:
		return "bodies with data that is not text"
	case InOpaqueAttachment:
		return "attachments that are not text"
	}
	return string(k)
}

// Place is a part of a repository, or of this machine's notes on it.
type Place struct {
	Kind    PlaceKind       `json:"kind"`
	Shard   string          `json:"shard_id,omitempty"`
	Entries []verdict.Range `json:"entries,omitempty"`
	Blobs   []objects.ID    `json:"blobs,omitempty"`
	Files   []string        `json:"files,omitempty"`
}

// Count returns how many entries, attachments or files a place has, which is 0 for a whole.
func (p Place) Count() uint64 { return seqs.Count(p.Entries) + uint64(len(p.Blobs)+len(p.Files)) }

// places has one of each kind for a shard.
type places []Place

func (ps *places) add(p Place) *Place {
	i := slices.IndexFunc(*ps, func(other Place) bool { return other.Kind == p.Kind && other.Shard == p.Shard })
	if i < 0 {
		i, *ps = len(*ps), append(*ps, p)
	}
	return &(*ps)[i]
}

func (ps *places) addEntry(kind PlaceKind, shard string, seq uint64) {
	p, entry := ps.add(Place{Kind: kind, Shard: shard}), verdict.Range{First: seq, Last: seq}
	if n := len(p.Entries); n > 0 && p.Entries[n-1].Last >= seq {
		p.Entries = seqs.Union(p.Entries, []verdict.Range{entry})
	} else {
		p.Entries = seqs.Extend(p.Entries, entry)
	}
}

func (p Place) String() string {
	if p.Shard == "" {
		return p.Kind.Describe()
	}
	return fmt.Sprintf("%s (%s)", p.Kind.Describe(), p.Shard)
}

// shortfall is the error for an erasure that has left something, or has not read what
// can be made readable. Data that is not text is only listed: no second try would read it.
func (e *Erasure) shortfall() error {
	for _, p := range slices.Concat(e.Remaining, e.Unsearched) {
		err := fault.Refused("the erasure did not reach %s", p)
		switch p.Kind {
		case InOpaqueBody, InOpaqueAttachment, InUnfinished: // the last has its own error
		case InPrunedShard:
			return err.WithHint("name it with --archive PATH, and erase again")
		case InTornStart:
			return err.WithHint("give the shard an entry with: dsm append %s TEXT; then erase again", p.Shard)
		case InDamage:
			return err.WithHint("see what to mend with: dsm verify; then erase again")
		case InKeptEntry, InKeptQuarantine:
			return err.WithHint("see why with: dsm hold list, and: dsm retention show")
		default:
			return err
		}
	}
	return nil
}
