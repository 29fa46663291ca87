package chain

import (
	"bytes"
	"iter"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// Query picks records. The zero Query picks all, oldest first.
type Query struct {
	NewestFirst bool
	// Last keeps only the newest so many matches, in either order.
	Last int
	// From and To bound seq. To is not included, and 0 means the end.
	From, To uint64
	// Since and Until bound the timestamp, and are both included.
	Since, Until    time.Time
	Session, Source string
	Types           []string
	// Grep is text that a name, string or number of the content or metadata holds.
	Grep string
	// Wants is asked before a body is looked at, from several goroutines at once.
	Wants func(*objects.Entry) bool
	// Match is asked last, and from several goroutines at once. It must not keep the record.
	Match func(*objects.Record) bool
	// NeedsBody, if set, is shown each stored body. Where it says no, a reader may
	// check the body's hash but leave it in RawBody, for [ParseBody]. That saves a
	// quarter of the work, and does not go with Grep.
	NeedsBody func(raw []byte) bool
	// NewestSignature lets a later block's signature stand for the blocks that it covers and
	// that links tie to it, as gc does. It is for a search that shows nothing to anyone.
	NewestSignature bool
	// Guide, if set, yields the parts of a span that may hold a match, in the order of reading.
	Guide func(shard string, within seqs.Span, backwards bool) iter.Seq[seqs.Span]

	// picks, if set, are the only seqs that match, sorted.
	picks []uint64
	// The pseudonyms of Session and Source, from [Query.Alias].
	sessionAliases, sourceAliases []string
	// joined are the sessions that count as part of Session.
	joined map[string]bool
}

// Picking returns the query for the entries at some seqs, which are sorted.
func Picking(seqs []uint64) Query {
	return Query{From: seqs[0], To: seqs[len(seqs)-1] + 1, picks: seqs}
}

// Filters reports whether any entry within the bounds could fail to match.
func (q *Query) Filters() bool {
	return !q.Since.IsZero() || !q.Until.IsZero() || q.Session+q.Source+q.Grep != "" || len(q.Types) > 0 || q.Match != nil || q.Wants != nil || q.picks != nil
}

// picksIn returns the picks from first up to, not including, end.
func (q *Query) picksIn(first, end uint64) []uint64 {
	from, _ := slices.BinarySearch(q.picks, first)
	to, _ := slices.BinarySearch(q.picks[from:], end)
	return q.picks[from : from+to]
}

// Picked narrows sound blocks to their picks and the entry after, which vouches
// for the last. It leaves out those that have none.
func (q *Query) Picked(pieces iter.Seq[Piece]) iter.Seq[Piece] {
	if q.picks == nil {
		return pieces
	}
	return func(yield func(Piece) bool) {
		for pc := range pieces {
			if pc.Block != nil && pc.Damage == "" && pc.Err == nil {
				picks := q.picksIn(max(pc.Block.First, pc.Want.From), min(pc.Block.End(), pc.Want.To))
				if len(picks) == 0 {
					continue
				}
				pc.Want = seqs.Span{From: picks[0], To: min(picks[len(picks)-1]+2, pc.Want.To)}
			}
			if !yield(pc) {
				return
			}
		}
	}
}

// ParseBody fills in a record's body, if [Query.NeedsBody] left it out.
func ParseBody(r *objects.Record) error {
	if r.Erased || r.Content != nil {
		return nil
	}
	if err := r.Body.Parse(r.RawBody); err != nil {
		return fault.Damaged("shard %q: entry %d: %w", r.Shard, r.Seq, err).WithHint("find out why with: dsm fsck --shard %s", r.Shard)
	}
	return nil
}

// Matches reports whether a record passes the query's filters.
func (q *Query) Matches(r *objects.Record) bool {
	return r.Seq >= q.From && (q.To == 0 || r.Seq < q.To) && q.matchesEntry(&r.Entry) && q.matchesBody(r)
}

func (q *Query) matchesEntry(e *objects.Entry) bool {
	return (q.picks == nil || len(q.picksIn(e.Seq, e.Seq+1)) > 0) &&
		q.InSession(e) && (q.Source == "" || q.Source == e.Source || slices.Contains(q.sourceAliases, e.Source)) &&
		(len(q.Types) == 0 || slices.Contains(q.Types, e.Type)) && (q.Wants == nil || q.Wants(e)) &&
		(q.Since.IsZero() || !e.Time.Before(q.Since)) && (q.Until.IsZero() || !e.Time.After(q.Until))
}

func (q *Query) matchesBody(r *objects.Record) bool {
	return (q.Grep == "" || HoldsText(r.Content, q.Grep) || HoldsText(r.Metadata, q.Grep)) && (q.Match == nil || q.Match(r))
}

// HoldsText looks in the JSON as it is written and then, if that has escapes, in what they stand for.
func HoldsText(value []byte, text string) bool {
	if bytes.Contains(value, []byte(text)) {
		return true
	}
	if bytes.IndexByte(value, '\\') >= 0 {
		for decoded := range jsonx.Texts(value) {
			if bytes.Contains(decoded, []byte(text)) {
				return true
			}
		}
	}
	return false
}

// Picker returns how an index narrows the query, or nil if it cannot.
func (q *Query) Picker() spanPicker {
	if q.Session == "" && q.Since.IsZero() && q.Until.IsZero() {
		return nil
	}
	return func(index *pack.Index) (spans []pack.Span, err error) {
		if q.Session != "" {
			digests := []objects.ID{sessionDigest(q.Session)}
			for _, alias := range q.sessionAliases {
				digests = append(digests, sessionDigest(alias))
			}
			for session := range q.joined {
				digests = append(digests, sessionDigest(session))
			}
			spans, err = MentioningAny(digests)(index)
		} else {
			spans, err = index.Spans()
		}
		return slices.DeleteFunc(spans, func(s pack.Span) bool {
			return !q.Since.IsZero() && s.Latest < q.Since.UnixMicro() || !q.Until.IsZero() && s.Earliest > q.Until.UnixMicro()
		}), err
	}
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

// OnlySession returns the query for all entries that have this one's session as their label.
func (q *Query) OnlySession() Query {
	return Query{Session: q.Session, sessionAliases: q.sessionAliases}
}

// Join has the entries of these sessions match the query's too.
func (q *Query) Join(sessions map[string]bool) { q.joined = sessions }

// InSession reports whether an entry is of the query's session, if it has one.
func (q *Query) InSession(e *objects.Entry) bool {
	return q.Session == "" || q.Session == e.SessionID || slices.Contains(q.sessionAliases, e.SessionID) || q.joined[e.SessionID]
}

// Withholds reports whether a bundle made for q leaves out an entry's body. Only
// labels and chosen bodies decide, so whoever holds the bundle can tell that no chosen body is missing.
func (q *Query) Withholds(e *objects.Entry) bool {
	return e.Shard != journal.Shard && !q.matchesEntry(e)
}

// Detach returns a copy of a record that does not keep its block in memory.
func Detach(r *objects.Record) *objects.Record {
	own := *r
	if len(r.RawBody) >= room.Large { // it is most of its block
		return &own
	}
	own.RawBody = bytes.Clone(r.RawBody)
	own.Content, own.Metadata = bytes.Clone(r.Content), bytes.Clone(r.Metadata)
	return &own
}
