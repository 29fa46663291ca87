package draw

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// tone is how an answer should strike the reader, and a class of the style sheet.
type tone string

const (
	good    tone = "good"
	neutral tone = "neutral"
	caution tone = "caution"
	bad     tone = "bad"
)

// Answer is a statement in a few words, and the sentences behind it.
type Answer struct {
	Question      string
	Tone          tone
	Short, Detail string
}

// Assessment is a verdict in plain words.
type Assessment struct {
	Verdict *verdict.Report
	History *History
	// Given are the keys that the verifier supplied.
	Given []keys.Public
	// Enclosed means that the page goes into the bundle that it describes.
	Enclosed bool
	// OfSession means that the page must name no shard which the session does not concern.
	OfSession bool
	// Private means that the page is for this user alone, who may know the signer from having written to the trail.
	Private bool

	// [Assessment.Settle] sets the rest.
	Headline Answer
	Answers  []Answer
	Faults   []*Fault
	Keys     []Key

	sums   sums
	shards map[string]*verdict.Shard
}

// Settle finds the words.
func (p *Assessment) Settle() {
	p.shards = map[string]*verdict.Shard{}
	for _, shard := range p.Verdict.AllShards() {
		p.shards[shard.ID] = shard
	}
	p.sums, p.Faults, p.Keys = sumsOf(p.Verdict), p.faults(), p.keyRows()
	p.Headline, p.Answers = p.headline(), p.answers()
}

// Stands reports whether the verdict vouches for the entry at a place.
func (p *Assessment) Stands(shard string, seq uint64) bool {
	journal := p.Verdict.Journal
	return p.shards[shard] != nil && p.shards[shard].Stands(seq) && (journal == nil || journal.Status == verdict.OK)
}

// Mark notes in a step what does not stand, and tells erased bodies from lost ones.
func (p *Assessment) Mark(s *Step) {
	for e := range s.Entries() {
		p.MarkEntry(e)
	}
	if s.Absent == withheld && s.Title == erasedAction {
		s.Title = "(withheld action)"
	}
	if n := len(s.Results); n > 0 && s.Results[n-1].Absent != "" {
		s.Outcome = "result " + s.Results[n-1].Absent
	}
}

// MarkEntry is Mark for one entry.
func (p *Assessment) MarkEntry(e *Entry) {
	if e.Doubtful = e.Doubtful || !p.Stands(e.Shard, e.Seq); e.Absent != lost {
		return
	}
	if p.History.State.History(e.Shard).IsErased(e.Seq) {
		e.Absent, e.Erasure = erased, p.History.erasureOf(e.Shard, e.Seq)
	} else if p.Verdict.Bundle != nil && !e.Doubtful {
		e.Absent = withheld
	}
}

// Absence says why some entries have no content: a bundle withholds what it is not about.
func (p *Assessment) Absence() string {
	switch n := sumsOf(p.Verdict); {
	case n.withheld == 0:
		return erased
	case n.erased == 0:
		return withheld
	}
	return erased + " or " + withheld
}

// known reports whether the signer is the one under which this user has written to the trail.
func (p *Assessment) known() bool {
	return p.Private && p.Verdict.Trust == verdict.TrustRepository && !slices.Contains(p.Verdict.Unchecked, verdict.Signer)
}

// sums adds up the verdicts on the shards.
type sums struct {
	total, verified, erased, withheld, pruned uint64
	truncations                               int
}

func sumsOf(v *verdict.Report) (s sums) {
	for _, shard := range v.Shards {
		s.total, s.verified, s.erased, s.withheld = s.total+shard.Total, s.verified+shard.Verified, s.erased+shard.Erased, s.withheld+shard.Withheld
		s.total, s.pruned = s.total+shard.PrunedRest, s.pruned+shard.PrunedRest
		if shard.Pruned {
			s.pruned += shard.Total
		}
	}
	for _, shard := range v.AllShards() {
		s.truncations += shard.Truncations
	}
	return s
}

func (p *Assessment) headline() Answer {
	v, n := p.Verdict, p.sums
	checked := fmt.Sprintf("%s of %s verified, in %s.", text.Number(n.verified), Count(n.total, "entry", "entries"), Count(len(v.Shards), "shard", "shards"))
	switch {
	case p.Private && p.IsEmpty():
		return Answer{Tone: neutral, Short: "Nothing is recorded yet", Detail: "There is no entry to check."}
	case p.lacksOnlyEvidence():
		return Answer{Tone: bad, Short: "The record lacks the outside evidence that was asked for", Detail: checked}
	case p.hasFinding("checkpoint_contradicted", "forked", "rolled_back"):
		return Answer{Tone: bad, Short: "The record contradicts a checkpoint", Detail: checked + " It is not the history that the checkpoint commits to, or stops short of it."}
	case !v.OK() && verify.Readable(v):
		return Answer{Tone: bad, Short: "Another copy contradicts this mirror", Detail: checked + " They stand, but the repository was rolled back or has forked elsewhere."}
	case p.hasFinding("copies_forked"):
		return Answer{Tone: bad, Short: "Another copy contradicts this one", Detail: checked + " Both are signed, and they hold two histories."}
	case p.hasFinding("witness_fork", "witness_rollback"):
		return Answer{Tone: bad, Short: "The record contradicts a witness", Detail: checked + " It is not the history that a witness has cosigned, or stops short of it."}
	case !v.OK():
		short := map[verdict.Status]string{
			verdict.Tampered: "The record was altered or damaged", verdict.ChainBroken: "The record's chain is broken",
			verdict.Untrusted: "The record's signer is not trusted", verdict.Unpinned: "The record cannot be shown to be whole",
		}[v.Status]
		return Answer{Tone: bad, Short: cmp.Or(short, "This version of dsm cannot check the record"), Detail: checked + " Do not rely on anything that is marked “not verified”."}
	}
	a := Answer{Tone: good, Short: "The record is intact", Detail: checked}
	if n.truncations > 0 || n.erased > 0 || n.pruned > 0 || n.withheld > 0 || p.History.Gaps > 0 {
		a.Detail += " It has known omissions, each on record."
	}
	switch {
	case n.verified == 0:
		a.Tone, a.Short = caution, "There is no entry here to check"
	case p.Enclosed:
		a.Tone, a.Short = neutral, "The record was intact when it was bundled"
		a.Detail += " The bundle's signer made this page, so check the bundle first."
	case v.Trust == verdict.TrustUnsigned:
		a.Tone, a.Short = caution, "The record is consistent, but it is not signed"
	case v.Trust != verdict.TrustPinned && !p.known():
		a.Tone, a.Short = caution, "The record is intact, but its signer was not checked"
	}
	return a
}

// IsEmpty reports whether all that fails is that nothing has been recorded.
func (p *Assessment) IsEmpty() bool {
	findings := p.Verdict.AllFindings()
	return len(findings) == 1 && findings[0].Code == "nothing_to_verify"
}

// lacksOnlyEvidence reports whether all that fails is the verifier's policy or roots.
func (p *Assessment) lacksOnlyEvidence() bool {
	return !p.Verdict.OK() && !p.anyShardFails() && len(p.Verdict.Findings) > 0 &&
		!slices.ContainsFunc(p.Verdict.Findings, func(f verdict.Finding) bool { return f.Code != "no_quorum" && f.Code != "no_timestamp" })
}

func (p *Assessment) anyShardFails() bool {
	return slices.ContainsFunc(p.Verdict.AllShards(), func(s *verdict.Shard) bool { return s.Status != verdict.OK })
}

func (p *Assessment) answers() []Answer {
	witnessed := p.outside("Did anyone else witness it?", "Witnessed by", func(s *verdict.Shard) *verdict.Extent { return s.Witnessed })
	timestamped := p.outside("Is there proof of when?", "Timestamped by", func(s *verdict.Shard) *verdict.Extent { return s.Timestamped })
	if witnessed.Short == "" {
		witnessed.Short, witnessed.Detail = "Not witnessed", "No witness rules out that whoever holds its key rewrote it or cut it short."
	}
	if timestamped.Short == "" {
		timestamped.Short, timestamped.Detail = "Not timestamped", "No timestamp authority vouches for it. The times on this page are the writer's own claims."
	} else {
		timestamped.Detail += " Whether its certificate was revoked was not checked."
	}
	if p.hasFinding("no_quorum") {
		witnessed.Tone, witnessed.Short, witnessed.Detail = bad, "Not as the policy asks", "The cosignatures do not make the quorum of the policy that was given for this check."
	}
	if p.hasFinding("witness_fork", "witness_rollback") {
		witnessed.Tone, witnessed.Short, witnessed.Detail = bad, "A witness saw otherwise", "It has cosigned another history of this record, or a longer one."
	} else if remarks := p.Verdict.Witnesses.Remarks(); len(remarks) > 0 {
		witnessed.Detail += " At this check: " + strings.Join(remarks, "; ") + "."
	}
	if p.hasFinding("no_timestamp") {
		timestamped.Tone, timestamped.Short, timestamped.Detail = bad, "Not by an expected authority", "No timestamp chains to the roots that were given for this check."
	}
	if p.anyShardFails() {
		const uncounted = " Evidence for a shard that fails is not counted."
		witnessed.Detail, timestamped.Detail = witnessed.Detail+uncounted, timestamped.Detail+uncounted
	}
	if p.Verdict.Against > 0 && p.Verdict.OK() {
		witnessed.Detail += " The record agrees with a checkpoint that was kept elsewhere, so what that covers has not changed since."
	}
	return []Answer{p.signer(), witnessed, timestamped, p.missing()}
}

func (p *Assessment) signer() Answer {
	a := Answer{Question: "Who signed it?", Tone: caution}
	var names []string
	for _, key := range p.Keys {
		if name := cmp.Or(key.Agent, key.Key[:min(len(key.Key), 12)]); key.Entries > 0 && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	who := "Signed by " + cmp.Or(Series(names), "no one")
	switch v := p.Verdict; {
	case v.Trust == verdict.TrustUnsigned:
		a.Short, a.Detail = "Not signed", "Whoever could write the files could have rewritten all of it."
	case p.hasFinding("untrusted_key"):
		a.Tone, a.Short, a.Detail = bad, "Not the expected signer", "The key that was given for this check does not lead to the record's keys."
	case v.Journal == nil || v.Journal.Status != verdict.OK:
		a.Tone, a.Short, a.Detail = bad, "Unknown", "The journal, which says who may sign, does not verify."
	case p.hasFinding("unauthorized_key"):
		a.Tone, a.Short, a.Detail = bad, "In part, a key that had no right to", "The findings below name the key and what it signed."
	case p.Enclosed:
		a.Tone, a.Short, a.Detail = neutral, who+"; key not pinned", "Get the public key from the record's owner by another route, and run:"
	case v.Trust == verdict.TrustPinned:
		a.Tone, a.Short = good, who+"; key pinned"
		a.Detail = "The signatures lead back to " + p.pinnedKey() + ", which was supplied from outside the record. The names are the record's own."
	case p.known():
		a.Tone, a.Short, a.Detail = good, who, "The first key is the one that this machine remembers from your own writing. Someone else needs it from you, for --key."
	default:
		a.Short, a.Detail = who+"; key not pinned", "The key was taken from the record itself, so a copy that someone rewrote and signed with a new key would pass too."
	}
	return a
}

// pinnedKey names the given key on which the verdict rests. The table of keys has it in full.
func (p *Assessment) pinnedKey() string {
	for _, key := range p.History.State.Lineage() {
		if p.given(key) {
			return fmt.Sprintf("the key %.16s…", key.String())
		}
	}
	return "a key of the witness policy"
}

func (p *Assessment) hasFinding(codes ...string) bool {
	return slices.ContainsFunc(p.Faults, func(f *Fault) bool {
		return slices.ContainsFunc(f.Findings, func(f Finding) bool { return slices.Contains(codes, f.Code) })
	})
}

// outside says how far one kind of outside evidence reaches. Short is empty if there is none.
func (p *Assessment) outside(question, verb string, of func(*verdict.Shard) *verdict.Extent) Answer {
	a := Answer{Question: question, Tone: neutral}
	var extent *verdict.Extent
	var covered uint64
	for _, shard := range p.Verdict.Shards {
		if x := of(shard); x != nil {
			extent, covered = x, covered+x.Entries
		}
	}
	if extent == nil {
		return a
	}
	a.Short = fmt.Sprintf("%s %s: %s of %s", verb, Series(extent.By), text.Number(covered), Count(p.sums.total, "entry", "entries"))
	a.Detail = fmt.Sprintf("Those entries existed by %s UTC, on that party's clock.", Moment(extent.Time))
	if covered < p.sums.total {
		a.Detail += " The later ones rest on the signer alone."
	}
	if extent.Trust != verdict.TrustPinned {
		a.Tone, a.Detail = caution, a.Detail+" That party's key was taken from the record, so it could be the signer's own."
	} else if p.Verdict.OK() && covered == p.sums.total {
		a.Tone = good
	}
	return a
}

func (p *Assessment) missing() Answer {
	a, n := Answer{Question: "Is anything missing?", Tone: caution}, p.sums
	var parts []string
	add := func(is bool, short, detail string) {
		if is {
			parts, a.Detail = append(parts, short), a.Detail+detail+" "
		}
	}
	add(!p.Verdict.OK() && n.verified+n.pruned < n.total, Count(n.total-n.verified-n.pruned, "entry", "entries")+" not verified", "")
	add(p.hasFinding("behind_pin", "behind_journal", "rolled_back"), "entries lost from the end", "")
	add(n.truncations > 0, Count(n.truncations, "truncation", "truncations"), "A truncation cuts entries off, and an admin signs the reason.")
	add(n.erased > 0, "the content of "+Count(n.erased, "entry", "entries")+" erased", "An erasure destroys what an entry said and keeps its place.")
	add(p.History.Gaps > 0, Count(p.History.Gaps, "gap", "gaps")+" in recording", "In a gap an agent went on while its recorder could not write.")
	add(n.pruned > 0, Count(n.pruned, "entry", "entries")+" pruned", "Pruned entries were moved to an archive, and were not checked here.")
	if len(parts) == 0 {
		a.Tone = neutral
	}
	if b := p.Verdict.Bundle; b != nil {
		add(n.withheld > 0, "the content of "+Count(n.withheld, "entry", "entries")+" withheld",
			"The bundle holds the content of every entry "+Selection(b.Session, b.Since, b.Until)+". Of the others it holds only labels and hashes.")
		leftOut := "The bundle does not hold " + Series(b.LeftOut) + "."
		if p.OfSession {
			leftOut = "It cannot show that the shards which it leaves out hold nothing of the session."
		}
		add(len(b.LeftOut) > 0, Count(len(b.LeftOut), "shard", "shards")+" left out", leftOut)
	}
	switch a.Short = Series(parts); {
	case !p.Verdict.OK() && !p.lacksOnlyEvidence() && !p.IsEmpty():
		a.Tone, a.Short, a.Detail = bad, cmp.Or(a.Short, "it cannot be ruled out"), "The findings below say where. "+a.Detail
	case a.Short == "":
		a.Tone, a.Short, a.Detail = good, "nothing on record", "The record admits to no truncation, erasure or gap."
	}
	a.Short = strings.ToUpper(a.Short[:1]) + a.Short[1:]
	return a
}

// Key is a row of the table of keys.
type Key struct {
	Key, Agent, Role, Status string
	Entries                  int
	// Given means that the verifier supplied the key.
	Given bool
}

// keyRows returns the keys that the journal admits, and any others that entries name.
func (p *Assessment) keyRows() (rows []Key) {
	unknown := maps.Clone(p.History.signed)
	for i := 0; p.Verdict.Journal != nil && i < len(p.History.State.Keys); i++ {
		key := p.History.State.Keys[i]
		row := Key{key.Public.String(), key.Agent, string(key.Role), string(key.Status), p.History.signed[key.Public.String()], p.given(key.Public)}
		if key.Status != journal.Active {
			row.Status += " " + Moment(key.Ended)
		}
		if key.Reason != "" {
			row.Status += ": " + text.Shorten(key.Reason, maxPreview)
		}
		if p.Verdict.Journal.Status != verdict.OK {
			row.Status = "not verified"
		}
		rows = append(rows, row)
		delete(unknown, row.Key)
	}
	for _, key := range slices.Sorted(maps.Keys(unknown)) {
		if key != "" {
			rows = append(rows, Key{Key: key, Status: "not in the journal", Entries: unknown[key]})
		}
	}
	return rows
}

func (p *Assessment) given(key keys.Public) bool { return slices.Contains(p.Given, key) }
