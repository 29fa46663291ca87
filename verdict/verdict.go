// Package verdict holds the result of a verification. Its JSON form is the
// dsm.verify.v1 contract.
//
// A verdict speaks of integrity alone: that the entries are the ones that were
// signed, in order, with none missing up to the pin. It never says that their
// content is true.
package verdict

import (
	"slices"
	"time"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Schema names the JSON contract of a [Report].
const Schema = "dsm.verify.v1"

// Status is the outcome for a shard or a whole report. Only OK passes.
type Status string

// The statuses.
const (
	OK          Status = "OK"
	Unpinned    Status = "UNPINNED"     // nothing says how long the chain should be
	Untrusted   Status = "UNTRUSTED"    // a signer is unknown or had no authority
	ChainBroken Status = "CHAIN_BROKEN" // an entry does not follow the one before
	Tampered    Status = "TAMPERED"     // data was altered or lost
	Unsupported Status = "UNSUPPORTED"  // only a later version can judge it
	Stale       Status = "STALE"        // it is intact, and its newest entry is older than was allowed
	Flagged     Status = "FLAGGED"      // it is intact, and has a note that was to fail it
)

// Worse returns the graver of two statuses. One that is not known is gravest.
func (s Status) Worse(other Status) Status {
	gravestFirst := []Status{Unsupported, Tampered, ChainBroken, Untrusted, Unpinned, Stale, Flagged, OK}
	if slices.Index(gravestFirst, other) < slices.Index(gravestFirst, s) {
		return other
	}
	return s
}

// PinStatus says how a chain relates to its pin.
type PinStatus string

// The pin statuses.
const (
	PinnedOK    PinStatus = "PINNED_OK"
	AheadOfPin  PinStatus = "AHEAD_OF_PIN" // holds the pinned entry and more, as after a crash
	TipMismatch PinStatus = "TIP_MISMATCH" // does not hold the pinned entry
	NoPin       PinStatus = "UNPINNED"
)

// Trust says where the verifier's belief in the signers came from.
type Trust string

// The sources of trust.
const (
	TrustPinned     Trust = "pinned"     // a key that the caller gave
	TrustRepository Trust = "repository" // the repository's own word
	TrustUnsigned   Trust = "unsigned"
)

// Report is the verdict on a repository.
type Report struct {
	Schema string   `json:"schema_version"`
	Status Status   `json:"status"`
	Shards []*Shard `json:"shards"`
	// Journal is the verdict on the journal, on which every shard's depends.
	Journal *Shard `json:"journal,omitempty"`
	// Repository is the directory, address or file that was checked.
	Repository string `json:"repository,omitempty"`
	Origin     string `json:"origin,omitempty"`
	// Identity is the same in every copy of a repository. Lineage is its first key and
	// that key's successors, and Machine the name under which one of them is trusted.
	Identity objects.ID    `json:"identity,omitzero"`
	Lineage  []keys.Public `json:"root_keys,omitempty"`
	Machine  string        `json:"machine,omitempty"`
	// Last is the time of the newest entry, if a greatest age was given.
	Last time.Time `json:"last_timestamp,omitzero"`
	// Holds are those in force.
	Holds []Hold `json:"holds,omitempty"`
	Trust Trust  `json:"trust"`
	// Unchecked lists what the verdict does not cover.
	Unchecked []Subject `json:"unchecked"`
	// LostEvents is the sum of the shards'.
	LostEvents uint64 `json:"lost_events"`
	// Against is the size of the kept checkpoint that was given, if any.
	Against uint64 `json:"against,omitempty"`
	// Witnesses is set if a policy names any.
	Witnesses *Witnesses `json:"witnesses,omitempty"`
	// Findings and Notes concern no single shard.
	Findings []Finding `json:"findings"`
	Notes    []Finding `json:"notes"`
	// Scope says in plain words what the verdict does not rule out.
	Scope string `json:"scope"`
	// Bundle is set if the verdict is on one.
	Bundle *Bundle `json:"bundle,omitempty"`
}

// Hold keeps the shards of a pattern, or a session, from being erased, pruned or cut.
type Hold struct {
	Name    string    `json:"name"`
	Shard   string    `json:"shard,omitempty"`
	Session string    `json:"session_id,omitempty"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason"`
}

// Bundle is what a bundle's signer says of it. It holds the body of every entry
// whose labels fit Session, Since and Until, as far as those are set.
type Bundle struct {
	Created time.Time `json:"created"`
	Signer  string    `json:"signer"`
	Session string    `json:"session_id,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Until   time.Time `json:"until,omitzero"`
	// LeftOut lists the shards that the journal names and the bundle does not hold.
	LeftOut []string `json:"shards_left_out"`
}

// New returns an empty report, which passes until something is added to it.
func New(trust Trust, scope string) *Report {
	return &Report{
		Schema: Schema, Status: OK, Trust: trust, Unchecked: trust.Unchecked(), Scope: scope,
		Shards: []*Shard{}, Findings: []Finding{}, Notes: []Finding{},
	}
}

// OK reports whether the verdict passes.
func (r *Report) OK() bool { return r.Status == OK }

// Add includes a shard's verdict.
func (r *Report) Add(s *Shard) {
	r.Shards = append(r.Shards, s)
	r.Status, r.LostEvents = r.Status.Worse(s.Status), r.LostEvents+s.LostEvents
	if (s.Pruned || s.PrunedRest > 0) && !slices.Contains(r.Unchecked, PrunedEntries) {
		r.Unchecked = append(r.Unchecked, PrunedEntries)
	}
	if s.PrunedRest > 0 && !slices.Contains(r.Unchecked, Seal) {
		r.Unchecked = append(r.Unchecked, Seal)
	}
}

// Fail records a finding that concerns no single shard.
func (r *Report) Fail(status Status, f Finding) {
	r.Status = r.Status.Worse(status)
	r.Findings = appendBounded(r.Findings, f)
}

// Shard is the verdict on one chain.
type Shard struct {
	ID    string `json:"shard_id"`
	Total uint64 `json:"total_entries"`
	// Verified counts the entries shown to be intact and Tampered those shown
	// not to be. Entries that damage has cut off from their signature are neither.
	Verified    uint64    `json:"verified"`
	Tampered    uint64    `json:"tampered"`
	ChainBreaks uint64    `json:"chain_breaks"`
	Status      Status    `json:"status"`
	PinStatus   PinStatus `json:"pin_status"`
	Erased      uint64    `json:"erased"`
	Truncations int       `json:"truncations"`
	// Withheld counts the verified entries whose bodies a bundle leaves out.
	Withheld uint64 `json:"withheld,omitempty"`
	// Attachments counts those that were hashed and found intact.
	Attachments uint64 `json:"attachments,omitempty"`
	// LostEvents counts what the shard's gap entries say that a recorder could not write.
	LostEvents uint64 `json:"lost_events,omitempty"`
	// Unanchored counts the entries after the last checkpoint.
	Unanchored uint64 `json:"unanchored_entries"`
	Trust      Trust  `json:"trust"`
	// Witnessed and Timestamped say how far outside evidence reaches, if at all.
	Witnessed   *Extent `json:"witnessed,omitempty"`
	Timestamped *Extent `json:"timestamped,omitempty"`
	// Findings fail the shard. Notes do not.
	Findings []Finding `json:"findings"`
	Notes    []Finding `json:"notes"`
	// Standing lists the verified entries, in order.
	Standing []Range `json:"standing"`
	// Lifecycle is "draining", "sealed" or "archived", and empty for an active shard.
	Lifecycle string `json:"lifecycle,omitempty"`
	// Pruned means that only the shard's tombstone was at hand, so none is Verified.
	Pruned bool `json:"pruned,omitempty"`
	// PrunedRest counts the entries that follow Total in a pruned shard, of which a
	// mirror has kept only the start.
	PrunedRest uint64 `json:"pruned_rest,omitempty"`
	// Cuts describes each of the truncations.
	Cuts    []Cut      `json:"truncation_records,omitempty"`
	Signers []string   `json:"signers,omitempty"`
	Tip     objects.ID `json:"tip,omitzero"`
}

// NewShard returns an empty verdict, which passes until Fail is called.
func NewShard(id string, trust Trust) *Shard {
	return &Shard{
		ID: id, Status: OK, PinStatus: NoPin, Trust: trust,
		Findings: []Finding{}, Notes: []Finding{}, Standing: []Range{},
	}
}

// Fail records a finding.
func (s *Shard) Fail(status Status, f Finding) {
	s.Status = s.Status.Worse(status)
	s.Findings = appendBounded(s.Findings, f)
}

// Note records something that the reader should know but that is no failure.
func (s *Shard) Note(f Finding) { s.Notes = appendBounded(s.Notes, f) }

// Stands reports whether the entry at seq was verified.
func (s *Shard) Stands(seq uint64) bool {
	i, _ := slices.BinarySearchFunc(s.Standing, seq, func(r Range, seq uint64) int {
		if r.Last < seq {
			return -1
		}
		return 1
	})
	return i < len(s.Standing) && s.Standing[i].First <= seq
}

// Range is a run of entries by seq, both ends included.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Extent is a prefix of a shard that someone other than its writer has signed for.
type Extent struct {
	Entries uint64 `json:"entries"`
	// Checkpoint is the size of the checkpoint that they signed.
	Checkpoint uint64 `json:"checkpoint"`
	// Time is by their clock. The entries existed then.
	Time time.Time `json:"timestamp"`
	By   []string  `json:"by"`
	// Trust is pinned if their keys came from the verifier's policy or roots.
	// Keys taken from the repository could be its operator's own.
	Trust Trust `json:"trust"`
}

// Cut is a truncation that an admin put on record.
type Cut struct {
	OldSize uint64    `json:"old_size"`
	NewSize uint64    `json:"new_size"`
	Reason  string    `json:"reason"`
	Time    time.Time `json:"timestamp"`
	Pending bool      `json:"pending,omitempty"`
}

// Finding names one defect and its place. Code is stable; Message is not.
type Finding struct {
	Code    string  `json:"code"`
	Message string  `json:"message"`
	Seq     *uint64 `json:"seq,omitempty"`
	File    string  `json:"file,omitempty"`
	// Line counts from 1. In a pack it is the line of the decompressed file.
	Line int64 `json:"line,omitempty"`
	// Hint is what to do next.
	Hint string `json:"hint,omitempty"`
}

// maxFindings keeps the report on a ruined shard small. Counts stay exact.
const maxFindings = 100

func appendBounded(list []Finding, f Finding) []Finding {
	switch {
	case len(list) < maxFindings:
		return append(list, f)
	case len(list) == maxFindings:
		return append(list, Finding{Code: "more_findings", Message: "further findings are counted but not listed"})
	}
	return list
}

// AllShards returns the verdict on each shard once, with the journal's last unless it was asked for.
func (r *Report) AllShards() []*Shard {
	if r.Journal == nil || slices.Contains(r.Shards, r.Journal) {
		return slices.Clone(r.Shards)
	}
	return append(slices.Clone(r.Shards), r.Journal)
}

// AllFindings returns every reason why the report fails: the journal's, its own, then each shard's.
func (r *Report) AllFindings() (all []Finding) {
	if r.Journal != nil {
		all = append(all, r.Journal.Findings...)
	}
	all = append(all, r.Findings...)
	for _, s := range r.Shards {
		if s != r.Journal {
			all = append(all, s.Findings...)
		}
	}
	return all
}
